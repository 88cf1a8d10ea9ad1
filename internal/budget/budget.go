// Package budget divides an attempt's time among its steps.
package budget

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/health/health/internal/outcome"
)

// Default is a registry's default timeout, and stands in for a missing deadline.
const Default = 3 * time.Second

// ErrLate stands in for a result that did not come before its context ended.
var ErrLate = fmt.Errorf("%w (%w)", outcome.ErrTimeout, context.DeadlineExceeded)

// Left returns the time until ctx's deadline.
func Left(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return Default
}

// Early returns a context that ends a little before ctx does. A registry drops
// a result that comes at the deadline, so a checker that wants to say why it got
// no answer has to stop waiting sooner.
func Early(ctx context.Context) (context.Context, context.CancelFunc) {
	left := Left(ctx)
	return context.WithTimeout(ctx, left-min(left/20, 150*time.Millisecond))
}

// Blame returns why an operation failed with err. If ctx has ended, err is only
// a symptom, such as a closed connection.
func Blame(ctx context.Context, err error) error {
	switch cause := Ended(ctx); {
	case cause == nil:
		return err
	case errors.Is(cause, context.DeadlineExceeded):
		return fmt.Errorf("%w (%w)", outcome.ErrTimeout, cause)
	default:
		return cause
	}
}

// Late returns [ErrLate] if ctx has ended, and otherwise nil.
func Late(ctx context.Context) error {
	if Ended(ctx) != nil {
		return ErrLate
	}
	return nil
}

// Ended is like ctx.Err, but goes by the clock too: after the process was
// frozen, a context's timer may not have fired yet.
func Ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

// An Attempt is what a checker's context knows of its registry. It is found under [AttemptKey].
type Attempt interface {
	// Lifetime returns a context that ends when the registry is closed.
	Lifetime() context.Context

	// UncountedTime returns how long the registry has been paused or frozen in all.
	UncountedTime() time.Duration
}

// AttemptKey is the key of an [Attempt].
type AttemptKey struct{}

// Disturbed returns a function that reports whether ctx has ended since, or the
// process has been frozen. Silence in such a time says nothing about whoever was asked.
func Disturbed(ctx context.Context) func() bool {
	attempt, inRegistry := ctx.Value(AttemptKey{}).(Attempt)
	if !inRegistry {
		return func() bool { return Ended(ctx) != nil }
	}
	before := attempt.UncountedTime()
	return func() bool { return Ended(ctx) != nil || attempt.UncountedTime() > before }
}

// Outlive returns a context for work that goes on after an attempt, for d at most, and never
// after its registry has been closed.
func Outlive(attempt context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(attempt), d)
	registry, ok := attempt.Value(AttemptKey{}).(Attempt)
	if !ok {
		return ctx, cancel
	}
	stop := context.AfterFunc(registry.Lifetime(), cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
