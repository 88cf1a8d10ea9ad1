package service_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

// This file is a shop of replicas, which consume from a queue in memory and write to a database.

var errBad = errors.New("bad message")

const maxDeliveries = 5

type message struct{ id, deliveries int }

type shop struct {
	replicas []*healthtest.Replica
	dbs      [3]healthtest.Fake

	// handle stands in for the work on a message. By default it takes 10ms, and uses the database.
	handle  func(ctx context.Context, replica, id int) error
	workers int

	queue    chan message // It redelivers at once.
	handled  [3]atomic.Int64
	failed   atomic.Int64 // Do has returned the message's own error this often.
	burnt    atomic.Int64
	sessions [3]atomic.Int64 // This many have begun.
	open     [3]atomic.Int64
}

func (s *shop) run(t *testing.T) *shop {
	s.queue = make(chan message, 100_000)
	if s.handle == nil {
		s.handle = s.write
	}
	s.replicas = healthtest.Fleet(t, 3, func(i int, cfg service.Config) (*service.Service, http.Handler) {
		svc := service.New(cfg)
		svc.Needs("db", &s.dbs[i])
		svc.Consume("orders", func(ctx context.Context, work *service.Work) error {
			s.sessions[i].Add(1)
			s.open[i].Add(1)
			defer s.open[i].Add(-1)
			var workers sync.WaitGroup
			for range max(s.workers, 1) {
				workers.Go(func() { s.consume(ctx, work, i) })
			}
			workers.Wait()
			return ctx.Err()
		}, "db")
		return svc, nil
	})
	return s
}

func (s *shop) write(ctx context.Context, replica, _ int) error {
	time.Sleep(10 * time.Millisecond)
	return s.dbs[replica].Check(ctx)
}

func (s *shop) consume(ctx context.Context, work *service.Work, replica int) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case m := <-s.queue:
			m.deliveries++
			err := work.Do(ctx, func(ctx context.Context) error { return s.handle(ctx, replica, m.id) })
			if err == nil {
				s.handled[replica].Add(1)
				continue
			}
			if !errors.Is(err, context.Canceled) {
				s.failed.Add(1)
			}
			if m.deliveries == maxDeliveries {
				s.burnt.Add(1)
			} else {
				s.queue <- m
			}
		}
	}
}

// publish sends twenty messages a second for that long, and returns their number.
func (s *shop) publish(d time.Duration) (sent int64) {
	for end := time.Now().Add(d); time.Now().Before(end); sent++ {
		s.queue <- message{id: int(sent)}
		time.Sleep(50 * time.Millisecond)
	}
	return sent
}

func (s *shop) everyDB(do func(*healthtest.Fake)) {
	for i := range s.dbs {
		do(&s.dbs[i])
	}
}

func refuse(db *healthtest.Fake) { db.Fail(errDown) }

func (s *shop) total() int64 { return s.handled[0].Load() + s.handled[1].Load() + s.handled[2].Load() }

// each writes one figure for each replica.
func each(counts *[3]atomic.Int64) string {
	return fmt.Sprint(counts[0].Load(), counts[1].Load(), counts[2].Load())
}

func reasonOf(r *healthtest.Replica, check string) string {
	res, _ := r.Registry().Result(check)
	return res.Reason
}

// consumers runs replicas with one consumer each, which needs nothing.
func consumers(t *testing.T, n int, session func(ctx context.Context, work *service.Work, replica int) error) []*healthtest.Replica {
	return healthtest.Fleet(t, n, func(i int, cfg service.Config) (*service.Service, http.Handler) {
		svc := service.New(cfg)
		svc.Consume("orders", func(ctx context.Context, work *service.Work) error { return session(ctx, work, i) })
		return svc, nil
	})
}

// idleWork returns the Work of a lone replica's session, which needs db.
func idleWork(t *testing.T, db *healthtest.Fake) (*service.Work, *healthtest.Replica, *logBook) {
	works := make(chan *service.Work, 10)
	r, log := one(t, nil, nil, func(svc *service.Service) {
		svc.Needs("db", db)
		svc.Consume("orders", func(ctx context.Context, work *service.Work) error {
			works <- work
			<-ctx.Done()
			return nil
		}, "db")
	})
	return <-works, r, log
}

func succeed(context.Context) error { return nil }
