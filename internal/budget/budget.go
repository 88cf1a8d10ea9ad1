// Package budget divides an attempt's time among its steps.
package budget

import (
	"context"
	"time"
)

// Default is a registry's default timeout, and stands in for a missing deadline.
const Default = 3 * time.Second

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
