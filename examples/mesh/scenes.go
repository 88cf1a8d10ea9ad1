package main

import (
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// A scene begins and ends with all replicas well. Its patterns have a letter for each
// replica; verdicts.go explains them.

func (s *stage) blink() {
	s.client.askFor("solo")
	s.event("c, a model's only holder, loses etcd for less than its grace", infallible(s.c.link.Refuse))
	s.until("22g", "222")
	s.event("c is healed", s.c.link.Heal)
	s.until("ooo", "222")
	s.client.askFor(sharedModels...)
}

func (s *stage) cutOff() {
	s.event("c alone loses etcd, for long: its packets are dropped", infallible(s.c.link.Blackhole))
	s.hold(grace-time.Second, "222")
	s.until("22X", "22?")
	s.event("c is healed", s.c.link.Heal)
	s.until("ooo", "22?")
}

func (s *stage) outage() {
	end := s.beginOutage()
	s.hold(ttl+time.Second, "222")
	s.until("www", "222")
	s.event("etcd is back, after longer than the lease", end)
	s.awaitRecords("222")
}

// beginOutage returns the function that ends it.
func (s *stage) beginOutage() (end func() error) {
	if s.cluster != nil {
		s.event("etcd stops", infallible(func() { s.cluster.Stop(s.cluster.All()...) }))
		return func() error { return s.cluster.Start(s.cluster.All()...) }
	}
	links := slices.Concat(s.a.link, s.b.link, s.c.link)
	s.event("all lose etcd: their links are cut, so their records expire", infallible(links.Refuse))
	return links.Heal
}

func (s *stage) deletion() {
	s.event("somebody deletes all records", s.deleteRecords)
	s.awaitRecords("222")
}

func (s *stage) deleteRecords() error {
	_, err := s.ask(clientv3.OpDelete(s.prefix, clientv3.WithPrefix()))
	return err
}

func (s *stage) rollingRestart(stream time.Duration, replicas ...*replica) {
	for _, r := range replicas {
		// One stream enters through r. If r is c, another is forwarded to it.
		foreign := slices.IndexFunc(sharedModels, func(m string) bool { return !slices.Contains(r.settings.Models, m) })
		s.client.call(r.settings.GRPC, sharedModels[foreign], stream)
		if r == s.c {
			s.client.call(s.a.settings.GRPC, "solo", stream)
		}
		s.hold(2*interval, "222")
		s.stop(r, "with a long stream running")
		s.restart(r)
	}
}

func (s *stage) stop(r *replica, when string) {
	s.event(r.name+" drains, "+when, r.drain)
	s.await(r.name+" to end", s.allBut(r, anything), func(states string) bool {
		return r.hasEnded() && matches(states, s.allBut(r, absent))
	})
	s.do(func() error {
		if !r.cmd.ProcessState.Success() {
			return fmt.Errorf("%s ended with %v", r.name, r.cmd.ProcessState)
		}
		return nil
	})
}

func (s *stage) kill() {
	s.killed = time.Now()
	s.event("b is killed: calls are lost until its peers notice", s.b.kill)
	s.hold(killBound+time.Second, "2?2")
	s.restart(s.b)
}

func (s *stage) restart(r *replica) {
	s.event(r.name+" starts", r.start)
	s.awaitRecords(s.allBut(r, anything))
}

// allBut returns the pattern in which r has a state and the others serve.
func (s *stage) allBut(r *replica, state rune) string {
	pattern := []rune("222")
	pattern[slices.Index(s.replicas(), r)] = state
	return string(pattern)
}

// awaitRecords waits until all are well, and etcd has their records.
func (s *stage) awaitRecords(always string) {
	s.await("three records", always, func(states string) bool {
		if states != "ooo" {
			return false
		}
		resp, err := s.ask(clientv3.OpGet(s.prefix, clientv3.WithPrefix()))
		return err == nil && resp.Get().Count == 3
	})
	s.hold(2*interval, "222")
}

func (s *stage) ask(op clientv3.Op) (clientv3.OpResponse, error) {
	admin, err := clientv3.New(clientv3.Config{Endpoints: s.endpoints, Logger: zap.NewNop()})
	if err != nil {
		return clientv3.OpResponse{}, err
	}
	defer admin.Close()
	return admin.Do(s.ctx, op)
}

func infallible(f func()) func() error { return func() error { f(); return nil } }
