// Package stuck is how a checker leaves behind a call that ignores its context,
// without collecting ever more of them.
package stuck

import (
	"context"
	"fmt"
	"sync"

	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/usercode"
)

// ErrNoRoom says that a call was not made. It wraps [budget.ErrLate].
var ErrNoRoom = fmt.Errorf("%w, waiting for an earlier call that ignores its context", budget.ErrLate)

// Calls counts the calls that have not returned. It is safe for concurrent use,
// and the zero value works.
type Calls struct {
	mu      sync.Mutex
	running int
	vacancy chan struct{} // It is closed when a call returns, and is nil if nobody waits.
}

// Do calls f on a goroutine of its own, once fewer than limit calls are running,
// and returns its error or a [*outcome.Crash]. If ctx ends first, it returns
// [ErrNoRoom] or [budget.ErrLate]; a pass that comes after that is not believed.
func (c *Calls) Do(ctx context.Context, limit int, f func(context.Context) error) error {
	for {
		vacancy := c.enter(limit)
		if vacancy == nil {
			break
		}
		select {
		case <-vacancy:
		case <-ctx.Done():
			return ErrNoRoom
		}
	}
	result := make(chan error, 1)
	go usercode.Run(func() error { return f(ctx) }, func(err error) {
		if err == nil {
			err = budget.Late(ctx)
		}
		c.leave()
		result <- err
	})
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return budget.ErrLate
	}
}

// enter takes a place, or else returns a channel to wait on.
func (c *Calls) enter(limit int) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running < limit {
		c.running++
		return nil
	}
	if c.vacancy == nil {
		c.vacancy = make(chan struct{})
	}
	return c.vacancy
}

func (c *Calls) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running--
	if c.vacancy != nil {
		close(c.vacancy)
		c.vacancy = nil
	}
}
