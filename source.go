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
	subscribe(*Registry, *entry)
	unsubscribe(*entry)
}

// readSourceLocked makes a whole attempt at once.
func (r *Registry) readSourceLocked(e *entry, now time.Time) {
	if !r.activeLocked(e) {
		return
	}
	e.attempt.begin(now)
	r.endAttemptLocked(e, e.source().read(e.attempt.base, r.clock.counted(now)), now)
	r.rescheduleLocked(e)
}

// subscribers are the entries that a source tells of its changes.
type subscribers struct {
	mu      sync.Mutex // taken inside a registry's lock, never around it
	entries map[*entry]*Registry
}

func (s *subscribers) subscribe(r *Registry, e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = map[*entry]*Registry{}
	}
	s.entries[e] = r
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
	for e, r := range entries {
		r.locked(func(now time.Time) { r.readSourceLocked(e, now) })
	}
}
