package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/health/health/internal/lab"
)

// Each of these has two holders. The model "solo" has one.
var sharedModels = []string{"iris", "bert", "gpt"}

// A stage is three replicas under a steady client. After an error it does nothing more.
type stage struct {
	ctx       context.Context
	out       io.Writer
	endpoints []string
	cluster   *lab.Cluster // nil with the user's own etcd
	prefix    string
	a, b, c   *replica
	client    *client
	start     time.Time
	killed    time.Time // when a replica last was
	err       error

	stopCalls  context.CancelFunc
	background sync.WaitGroup

	mu        sync.Mutex
	seen      []verdict // of a, b and c
	printed   string
	printedAt time.Time
}

// newStage returns when all replicas are ready. Close it even if it has an error.
func newStage(ctx context.Context, out io.Writer, endpoints []string, cluster *lab.Cluster) *stage {
	s := &stage{
		ctx: ctx, out: out, endpoints: endpoints, cluster: cluster, prefix: "/health-mesh-demo/" + rand.Text() + "/",
		a:      &replica{name: "a", settings: settings{Models: []string{"iris", "bert"}}},
		b:      &replica{name: "b", settings: settings{Models: []string{"bert", "gpt"}}},
		c:      &replica{name: "c", settings: settings{Models: []string{"gpt", "iris", "solo"}}},
		client: newClient(sharedModels...), start: time.Now(), seen: []verdict{down, down, down},
	}
	var witnesses []string
	for _, r := range s.replicas() {
		var errs [3]error
		r.link, errs[0] = lab.NewLink(endpoints)
		r.settings.GRPC, errs[1] = lab.FreeAddr()
		r.settings.HTTP, errs[2] = lab.FreeAddr()
		s.err = errors.Join(s.err, errors.Join(errs[:]...))
		witnesses = append(witnesses, r.settings.HTTP)
	}
	for _, r := range s.replicas() {
		r.settings.Etcd, r.settings.Prefix, r.settings.Peers = r.link.Addrs(), s.prefix, witnesses
		s.do(r.start)
	}
	calls, stop := context.WithCancel(ctx)
	s.stopCalls = stop
	for i, r := range s.replicas() {
		s.background.Go(func() { s.watch(calls, i, r) })
	}
	s.row("time", "a", "b", "c", "calls  lost")
	s.until("ooo", "???")
	s.hold(2*interval, "222") // each has seen the others' records
	s.background.Go(func() { s.client.run(calls) })
	return s
}

func (s *stage) replicas() []*replica { return []*replica{s.a, s.b, s.c} }

// finish ends the calls, and returns the first wrong answer or lost call.
func (s *stage) finish() error {
	s.stopCalls()
	s.background.Wait()
	s.client.running.Wait()
	s.do(s.checkLosses)
	return s.err
}

func (s *stage) logs() (text string) {
	for _, r := range s.replicas() {
		text += "\nThe log of " + r.name + ":\n" + r.log.String()
	}
	return text
}

func (s *stage) close() {
	for _, r := range s.replicas() {
		if r.cmd != nil {
			_ = r.kill() // it may have ended
		}
		r.link.Close()
	}
	_ = s.finish() // whoever cares has asked
	s.client.pool.Close()
}

// killBound is how long peers may send calls to a dead replica: a probe's interval and
// timeout, and as much again for this client on a busy machine.
const killBound = 2 * (200*time.Millisecond + time.Second)

func (s *stage) checkLosses() error {
	_, lost := s.client.tally()
	for _, l := range lost {
		if l.began.Sub(s.killed).Abs() > killBound {
			return fmt.Errorf("lost at %.1fs: %w", l.began.Sub(s.start).Seconds(), l.err)
		}
	}
	return nil
}

func (s *stage) do(f func() error) {
	if s.err == nil {
		s.err = f()
	}
}

// event announces something, and makes it happen.
func (s *stage) event(text string, happen func() error) {
	s.do(func() error {
		fmt.Fprintf(s.out, "%5.1fs > %s\n", time.Since(s.start).Seconds(), text)
		return happen()
	})
}

// until waits for the verdicts to match goal. Meanwhile they must match always.
func (s *stage) until(goal, always string) {
	s.await("the verdicts "+goal, always, func(states string) bool { return matches(states, goal) })
}

// hold waits for d. The verdicts must match always.
func (s *stage) hold(d time.Duration, always string) {
	end := time.Now().Add(d)
	s.await("time to pass", always, func(string) bool { return time.Now().After(end) })
}

func (s *stage) await(what, always string, done func(states string) bool) {
	for ; s.err == nil; time.Sleep(20 * time.Millisecond) {
		states := s.states()
		wrong, over := !matches(states, always), done(states)
		s.print(wrong || over)
		switch {
		case s.ctx.Err() != nil:
			s.err = fmt.Errorf("waiting for %s: %w", what, context.Cause(s.ctx))
		case wrong:
			s.err = fmt.Errorf("wrong answer in the last row: got the verdicts %s, want %s", states, always)
		case over:
			return
		}
	}
}
