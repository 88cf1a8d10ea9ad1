package health

import (
	"context"
	"errors"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/usercode"
)

// A Checker tests one thing that a service needs.
//
// Check returns nil for a pass. It should return soon after ctx ends; if it
// does not, the attempt fails all the same and its result is dropped. A panic
// is a failed attempt. A registered check has one call running at most, unless
// its MaxCalls allows more; but a Checker that is registered twice must be safe
// for concurrent use.
//
// A Checker that can tell that it is misconfigured should also have a method
//
//	Validate() error
//
// which [Registry.Register] calls. One that wraps another passes the call on.
type Checker interface {
	Check(ctx context.Context) error
}

// CheckerFunc makes a [Checker] of a function.
type CheckerFunc func(ctx context.Context) error

// Check calls f.
func (f CheckerFunc) Check(ctx context.Context) error { return f(ctx) }

// The registry's own errors. Test for them with [errors.Is].
var (
	ErrPending     = errors.New("has not passed yet")      // a check has no result that counts
	ErrTimeout     = usercode.ErrTimeout                   // an attempt outlasted its Timeout
	ErrPanic       = usercode.ErrPanic                     // or called runtime.Goexit
	ErrNotStarted  = errors.New("registry not started")    // Start has not been called
	ErrDraining    = errors.New("registry draining")       // Drain has been called
	ErrMaintenance = errors.New("registry in maintenance") // see Registry.Override
	ErrClosed      = errors.New("registry closed")         // Close has been called
)

// Degraded marks err as a warning: the attempt counts as a pass, and the check
// shows as [Warn]. Degraded(nil) is nil.
func Degraded(err error) error { return mark(err, grace.Degraded) }

// NoGrace marks err as one that waiting cannot cure: the check fails at once,
// whatever its grace. NoGrace(nil) is nil.
func NoGrace(err error) error { return mark(err, grace.Fatal) }

// IsDegraded reports whether err counts as marked by [Degraded]. Marks survive
// wrapping, and the outermost wins. A joined error is degraded only if every
// branch is.
func IsDegraded(err error) bool { return readingOf(err).outcome == grace.Degraded }

// IsNoGrace reports whether err counts as marked by [NoGrace]. Marks survive
// wrapping, and the outermost wins. For a joined error, one branch is enough.
func IsNoGrace(err error) bool { return readingOf(err).outcome == grace.Fatal }

type markedError struct {
	error
	outcome grace.Outcome
}

func (m *markedError) Unwrap() error { return m.error }

func mark(err error, o grace.Outcome) error {
	if err == nil {
		return nil
	}
	return &markedError{usercode.Tame(err), o}
}

// outcomeOf walks the error tree itself because errors.As stops at the first
// match, which would let one degraded branch hide a failed one.
func outcomeOf(err error) grace.Outcome {
	if err == nil {
		return grace.Passed
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if marked, ok := err.(*markedError); ok { //nolint:errorlint // one level at a time, on purpose
			return marked.outcome
		}
		if branches, joined := usercode.Branches(err); joined {
			return worstOutcome(branches)
		}
	}
	return grace.Failed
}

func worstOutcome(branches []error) grace.Outcome {
	var degraded, failed bool
	for _, err := range branches {
		switch outcomeOf(err) {
		case grace.Fatal:
			return grace.Fatal
		case grace.Failed:
			failed = true
		case grace.Degraded:
			degraded = true
		}
	}
	if degraded && !failed {
		return grace.Degraded
	}
	return grace.Failed
}
