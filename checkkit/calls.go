package checkkit

import (
	"context"

	"github.com/health/health/internal/stuck"
	"github.com/health/health/internal/usercode"
)

// Calls leaves behind a call that ignores its context, without collecting ever more of
// them. It is safe for concurrent use, and the zero value works.
type Calls struct{ calls stuck.Calls }

// Do calls f on a goroutine of its own, once fewer than limit calls are running, and returns
// its error. A panic becomes an error that wraps health.ErrPanic, and whose stack the registry
// logs. If ctx ends first, the result is or wraps [ErrLate]; a pass that comes after that
// is not believed.
func (c *Calls) Do(ctx context.Context, limit int, f func(context.Context) error) error {
	return c.calls.Do(ctx, limit, f)
}

// Go calls f on a goroutine of its own, and then done, whatever f does. done gets f's error,
// or after a panic or runtime.Goexit, one that wraps health.ErrPanic.
func Go(f func() error, done func(error)) { go usercode.Run(f, done) }
