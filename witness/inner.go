package witness

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/budget"
)

// An innerChecker runs the wrapped checker so that, whatever that does, there is
// time left to ask the peers.
type innerChecker struct {
	health.Checker
	busy chan struct{} // holds a token while a call runs
}

func (in innerChecker) check(ctx context.Context) error {
	left := budget.Left(ctx)
	limit := left - min(left/3, maxAskTime)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	result := make(chan error, 1)
	select {
	case in.busy <- struct{}{}:
		go in.call(ctx, result)
	case <-ctx.Done(): // an earlier call is stuck
	}
	select {
	case err := <-result:
		if err != nil || budget.Err(ctx) == nil { // a late pass is not believed
			return err
		}
	case <-ctx.Done():
	}
	return fmt.Errorf("%w after %v", health.ErrTimeout, limit.Round(10*time.Millisecond))
}

func (in innerChecker) call(ctx context.Context, result chan<- error) {
	var err error
	returned := false
	defer func() {
		if !returned {
			// The registry cannot see this goroutine's stack, so the error carries it.
			err = fmt.Errorf("%w: %v\n%s", health.ErrPanic, recover(), debug.Stack())
		}
		<-in.busy
		result <- err
	}()
	err = in.Check(ctx)
	returned = true
}
