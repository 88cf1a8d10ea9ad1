package checkkit

import (
	"context"
	"time"

	"github.com/health/health/internal/budget"
)

// This file divides an attempt's time among its steps.

// ErrLate stands in for a result that did not come before its context ended. It is both
// health.ErrTimeout and context.DeadlineExceeded.
var ErrLate = budget.ErrLate

// TimeLeft returns the time until ctx's deadline. Without one it returns 3s, which is a
// check's default Timeout.
func TimeLeft(ctx context.Context) time.Duration { return budget.Left(ctx) }

// EndEarly returns a context that ends a little before ctx does. A registry drops a result
// that comes at the deadline, so a checker that wants to say why it got no answer has to
// stop waiting sooner.
func EndEarly(ctx context.Context) (context.Context, context.CancelFunc) { return budget.Early(ctx) }

// Ended is like ctx.Err, but goes by the clock too. After the process was frozen, a
// context's timer may not have fired yet.
func Ended(ctx context.Context) error { return budget.Ended(ctx) }

// Blame returns why an operation failed with err. If ctx has ended, err is only a symptom,
// such as a closed connection, and the result is the timeout or the cancellation.
func Blame(ctx context.Context, err error) error { return budget.Blame(ctx, err) }

// Disturbed returns a function that reports whether ctx has ended since, or the process has
// not run for a while. Silence in such a time says nothing about whoever was asked.
func Disturbed(ctx context.Context) func() bool { return budget.Disturbed(ctx) }

// Outlive returns a context for work that goes on after the attempt of ctx. It ends after
// d, or when the registry is closed.
func Outlive(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return budget.Outlive(ctx, d)
}
