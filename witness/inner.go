package witness

import (
	"context"
	"fmt"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/usercode"
)

// An innerChecker runs the wrapped checker so that, whatever that does, there is
// time left to ask the peers.
type innerChecker struct {
	health.Checker
	busy chan struct{} // holds a token for each call that runs
}

func (in innerChecker) check(ctx context.Context) error {
	left := budget.Left(ctx)
	limit := left - min(left/3, maxAskTime)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	future := usercode.NewFuture()
	select {
	case in.busy <- struct{}{}:
		go future.Call(ctx, health.CheckerFunc(in.call))
	case <-ctx.Done(): // an earlier call is stuck
	}
	crash, err := future.Await(ctx)
	if crash != nil {
		// The registry cannot see that goroutine's stack, so the error carries it.
		return fmt.Errorf("%w\n%s", err, crash.Stack)
	}
	if err == usercode.ErrLate { //nolint:errorlint // the checker's own error may wrap it
		return fmt.Errorf("%w after %v", health.ErrTimeout, limit.Round(10*time.Millisecond))
	}
	return err
}

func (in innerChecker) call(ctx context.Context) error {
	defer func() { <-in.busy }()
	return in.Check(ctx)
}
