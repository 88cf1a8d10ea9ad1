package health

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/track"
)

// A Gate is a [Checker] that the application sets: "the cache is loaded", "in
// maintenance". The zero value is shut. It is safe for concurrent use, and must
// not be copied.
//
// When a Gate is itself a check's Checker, Open and Shut reach the verdicts
// before they return. Wrapped in another checker, it is polled like any other.
type Gate struct {
	state atomic.Pointer[outcome.Reading]
	subscribers
}

var (
	passed = outcome.Of(nil)
	shut   = outcome.Of(WithReason(errors.New("gate is shut"), "gate is shut"))
)

// Open makes the check pass, whatever its SuccessThreshold.
func (g *Gate) Open() { g.set(passed) }

// Shut makes the check fail, once its Grace has run out. The reason may be nil,
// or marked, as by [NoGrace] or [Degraded].
func (g *Gate) Shut(reason error) {
	g.set(outcome.Of(cmp.Or(reason, shut.Err)))
}

// Check returns nil while the gate is open, and otherwise why it is shut.
func (g *Gate) Check(context.Context) error { return g.read(nil).Err }

func (g *Gate) set(state outcome.Reading) {
	g.state.Store(&state)
	g.notify()
}

func (g *Gate) read(*entry) *outcome.Reading {
	return cmp.Or(g.state.Load(), &shut)
}

// A source is a Gate or a Heartbeat. It runs no user code and cannot block, so the
// registry reads it in place, under the lock: its results cannot overtake one another.
type source interface {
	read(*entry) *outcome.Reading
	subscribe(*entry)
	unsubscribe(*entry)
}

// source returns the entry's checker if that is a source, and otherwise nil. It goes by the concrete
// type: a checker that merely embeds a Gate may have a Check method of its own, and must be called.
func (e *entry) source() source {
	if gate, _ := e.Checker.(*Gate); gate != nil {
		return gate
	}
	if loop, _ := e.Checker.(*Heartbeat); loop != nil {
		return loop
	}
	return nil
}

func (r *Registry) readSourceLocked(e *entry, now counted.Moment) {
	if r.checks[e.Name] == e {
		got := e.source().read(e)
		r.stepLocked(e, track.Event{Kind: track.Told, Reading: cmp.Or(r.abortLocked(e), got)}, now)
	}
}

// subscribers are the entries that a source tells of its changes.
type subscribers struct{ entries sync.Map }

func (s *subscribers) subscribe(e *entry)   { s.entries.Store(e, nil) }
func (s *subscribers) unsubscribe(e *entry) { s.entries.Delete(e) }

// notify has each entry read the source, and returns once the verdicts show the outcome.
func (s *subscribers) notify() {
	for key := range s.entries.Range {
		e := key.(*entry)
		e.reg.locked(func(now counted.Moment) { e.reg.readSourceLocked(e, now) })
	}
}
