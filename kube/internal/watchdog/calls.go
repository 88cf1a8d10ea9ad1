package watchdog

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// This file makes sure that a checker answers in time. The registry takes an attempt that
// times out for a failure, and on Liveness that is a restart. A slow API server must cause none.

// withShareOfTime returns a context that ends once this share of the attempt's time is over.
func withShareOfTime(ctx context.Context, share float64) (context.Context, context.CancelFunc) {
	left := checkkit.TimeLeft(ctx)
	return context.WithTimeout(ctx, time.Duration(share*float64(left)))
}

// ForRequest returns the context for a request to the API server. It ends early
// enough for the checker to say what the silence means.
func ForRequest(ctx context.Context) (context.Context, context.CancelFunc) {
	return withShareOfTime(ctx, 0.75)
}

// maxLeftBehind is how many calls may go on after their callers have given up.
const maxLeftBehind = 3

// Calls makes calls that may outlast their context. client-go's do: it sleeps before it repeats
// a request, and before v0.33 an informer's Watch takes no context at all.
// The zero value works, and is safe for concurrent use.
type Calls struct {
	calls   checkkit.Calls
	callers atomic.Int32 // It counts those that are in Do.
}

// Do is [checkkit.Calls.Do], with a limit on the calls that were left behind. A call whose
// caller still waits does not count, so concurrent attempts do not queue for one another.
func (c *Calls) Do(ctx context.Context, f func(context.Context) error) error {
	otherCallers := int(c.callers.Add(1)) - 1
	defer c.callers.Add(-1)
	return c.calls.Do(ctx, maxLeftBehind+otherCallers, f)
}

// Attempts runs a checker's attempts, so that none of them times out. A request is not all that
// can hold one up: an informer answers no question while it takes in a large list.
// The zero value works, and is safe for concurrent use.
type Attempts struct {
	calls Calls

	mu       sync.Mutex
	answered bool  // An attempt has ended in time.
	last     error // The verdict of the latest such attempt.
}

// Run returns the verdict of check, after [ForProbe]. If that does not come in time, a failure that
// was known stands, and anything else becomes a warning.
func (a *Attempts) Run(ctx context.Context, check func(context.Context) error) error {
	waiting, cancel := withShareOfTime(ctx, 0.85)
	defer cancel()
	var verdict error // It may be read only if the call has returned in time.
	err := a.calls.Do(waiting, func(context.Context) error {
		verdict = check(ctx)
		return nil
	})
	if errors.Is(err, health.ErrPanic) {
		return err
	}

	a.mu.Lock()
	if err == nil {
		a.answered = true
		a.last = verdict
	}
	answered := a.answered
	last := a.last
	a.mu.Unlock()

	if err == nil {
		return ForProbe(ctx, verdict)
	}
	late := Because(CannotTell, "cannot tell, since the check is held up: %w", err)
	switch {
	case !answered:
		return ForProbe(ctx, Incurable{late})
	case health.OutcomeOf(last).Works():
		return health.Degraded(late)
	}
	return ForProbe(ctx, last)
}
