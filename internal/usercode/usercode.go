// Package usercode calls code that is not ours, which may panic or end its goroutine.
package usercode

import (
	"fmt"
	"runtime/debug"

	"github.com/health/health/internal/outcome"
)

// Run calls f on this goroutine, and then done, whatever happens. done gets f's
// error, safe to unwrap, or else an [*outcome.Crash]. After a crash Run may not return.
func Run(f func() error, done func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned {
			err = &outcome.Crash{Cause: describe(recover()), Stack: string(debug.Stack())}
		}
		done(err)
	}()
	err = outcome.Of(f()).Err
	returned = true
}

func describe(recovered any) error { // any: what recover returns
	switch value := recovered.(type) {
	case nil:
		return fmt.Errorf("%w: runtime.Goexit was called", outcome.ErrPanic)
	case error:
		return fmt.Errorf("%w: %w", outcome.ErrPanic, outcome.Of(value).Err)
	default:
		return fmt.Errorf("%w: %v", outcome.ErrPanic, value)
	}
}
