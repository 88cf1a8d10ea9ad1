package brokers

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"
)

// handlingTime is how long a message takes, be it good or bad.
const handlingTime = 10 * time.Millisecond

// A condition is that of the store, for all replicas.
type condition int

const (
	working condition = iota
	refusing
	silent
)

// A store stands for the database that messages are written to.
type store struct {
	mu        sync.Mutex
	condition condition
	oneInBad  int  // One message in this many is bad. Zero means none.
	isBroken  bool // The first replica fails every message.

	handled map[int]bool
	calls   int
	latest  time.Time // This is when a handler was last called.
}

func (s *store) change(do func(*store)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do(s)
}

func (s *store) set(c condition) { s.change(func(s *store) { s.condition = c }) }

// Check is the store's ping.
func (s *store) Check(ctx context.Context) error {
	for {
		s.mu.Lock()
		now := s.condition
		s.mu.Unlock()
		switch now {
		case working:
			return nil
		case refusing:
			return errors.New("the store refuses connections")
		case silent:
			if !sleep(ctx, 100*time.Millisecond) {
				return ctx.Err()
			}
		}
	}
}

func (s *store) isBadLocked(id int) bool { return s.oneInBad > 0 && id%s.oneInBad == s.oneInBad/2 }

func (s *store) handlerFor(replica int) Handler {
	return func(ctx context.Context, body []byte) error {
		s.change(func(s *store) { s.calls, s.latest = s.calls+1, time.Now() })
		id, err := strconv.Atoi(string(body))
		if err != nil {
			return err
		}
		time.Sleep(handlingTime)
		if err := s.Check(ctx); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case s.isBadLocked(id):
			return errors.New("the message is bad")
		case s.isBroken && replica == 0:
			return errors.New("this replica's disk is full")
		}
		s.handled[id] = true
		return nil
	}
}

// tally returns how many of the first messages are good, and how many of those have not been handled.
func (s *store) tally(sent int) (good, missing int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range sent {
		if !s.isBadLocked(id) {
			good++
		}
	}
	return good, good - len(s.handled)
}

// sleep reports whether it has slept for all of d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
