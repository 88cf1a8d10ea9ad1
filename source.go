package health

import (
	"context"
	"maps"
	"sync"
	"time"
)

// A source is a checker of this package whose state the application sets. It
// runs no user code and cannot block, so the registry reads it in place, under
// the lock: its results cannot overtake one another.
type source interface {
	read(ctx context.Context, now time.Time) reading
	subscribe(*entry)
	unsubscribe(*entry)
}

// readSource makes a whole attempt at once. The caller holds the lock.
func (e *entry) readSource(now time.Time) {
	if !e.active() {
		return
	}
	clock := e.reg.graceClock(now)
	e.beginAttempt(now)
	e.endAttempt(e.source.read(e.base, clock), now)
	e.reschedule()
}

// subscribers are the entries that a source tells of its changes.
type subscribers struct {
	mu      sync.Mutex // taken inside a registry's lock, never around it
	entries map[*entry]struct{}
}

func (s *subscribers) subscribe(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = map[*entry]struct{}{}
	}
	s.entries[e] = struct{}{}
}

func (s *subscribers) unsubscribe(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.entries, e)
}

// notify returns once every verdict shows the source's latest state.
func (s *subscribers) notify() {
	s.mu.Lock()
	entries := maps.Clone(s.entries)
	s.mu.Unlock()
	for e := range entries {
		e.reg.mu.Lock()
		e.readSource(time.Now())
		e.reg.unlock()
	}
}
