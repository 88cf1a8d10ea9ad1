package health

import (
	"maps"
	"sync"
	"time"
)

// A source is a checker of this package whose state the application sets. It
// runs no user code and cannot block, so the registry reads it in place, under
// the lock: its results cannot overtake one another.
type source interface {
	read(now time.Time) reading
}

// connectLocked has an entry's source, if it has one, tell it of changes.
func (r *Registry) connectLocked(e *entry, now moment) {
	switch source := e.source().(type) {
	case *Gate:
		source.subscribe(&e.link)
	case *Heartbeat:
		r.meetLocked(e, source, now)
	}
}

func (r *Registry) readSourceLocked(e *entry, now moment) {
	if !r.activeLocked(e) {
		return
	}
	at := now.Time
	if r.clock.paused() {
		at = r.clock.pausedAt // heartbeats are told of a pause when it ends
	}
	r.recordAtOnceLocked(e, e.source().read(at), now)
}

// recordAtOnceLocked makes a whole attempt without a call.
func (r *Registry) recordAtOnceLocked(e *entry, got reading, now moment) {
	r.beginAttemptLocked(e, now)
	r.endAttemptLocked(e, got, now)
	r.rescheduleLocked(e, now)
}

// subscribers are the entries that a source tells of its changes.
type subscribers struct {
	mu    sync.Mutex // taken inside a registry's lock, never around it
	links map[*link]struct{}
}

func (s *subscribers) subscribe(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links == nil {
		s.links = map[*link]struct{}{}
	}
	s.links[l] = struct{}{}
}

func (s *subscribers) unsubscribe(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, l)
}

// notify calls tellLocked for each, and returns once the verdicts show the outcome.
func (s *subscribers) notify(tellLocked func(*Registry, *entry, moment)) {
	s.mu.Lock()
	links := maps.Clone(s.links)
	s.mu.Unlock()
	for l := range links {
		l.reg.locked(func(now moment) { tellLocked(l.reg, l.entry, now) })
	}
}
