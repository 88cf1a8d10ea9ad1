package health

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/grace"
)

// A Gate is a [Checker] that the application sets: "the cache is loaded", "in
// maintenance". The zero value is shut. It is safe for concurrent use, and must
// not be copied.
//
// When a Gate is itself a check's Checker, Open and Shut reach the verdicts
// before they return. Wrapped in another checker, it is polled like any other.
type Gate struct {
	state atomic.Pointer[reading]
	subscribers
}

var errShut = errors.New("gate is shut")

// Open makes the check pass, whatever its SuccessThreshold.
func (g *Gate) Open() { g.set(nil) }

// Shut makes the check fail, once its Grace has run out. The reason may be nil,
// or marked with [NoGrace] or [Degraded].
func (g *Gate) Shut(reason error) {
	if reason == nil {
		reason = errShut
	}
	g.set(reason)
}

// Check returns nil while the gate is open, and otherwise why it is shut.
func (g *Gate) Check(context.Context) error { return g.read(time.Time{}).err }

func (g *Gate) set(err error) {
	state := readingOf(err)
	g.state.Store(&state)
	g.notify((*Registry).readSourceLocked)
}

func (g *Gate) read(time.Time) reading {
	if state := g.state.Load(); state != nil {
		return *state
	}
	return reading{errShut, grace.Failed}
}
