// Package usercode calls checkers, which may panic, end their goroutine, or
// ignore their context.
package usercode

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// The root package exports the first two.
var (
	ErrTimeout = errors.New("timed out")
	ErrPanic   = errors.New("checker panicked")

	// ErrLate stands in for a result that did not come before its context ended.
	ErrLate = fmt.Errorf("%w (%w)", ErrTimeout, context.DeadlineExceeded)
)

// A Checker is a health.Checker.
type Checker interface {
	Check(ctx context.Context) error
}

// A Crash is what a checker did instead of returning.
type Crash struct {
	Value any // any: what recover returns; nil after runtime.Goexit
	Stack string
}

func (c *Crash) err() error {
	switch value := c.Value.(type) {
	case nil:
		return fmt.Errorf("%w: runtime.Goexit was called", ErrPanic)
	case error:
		return fmt.Errorf("%w: %w", ErrPanic, Tame(value))
	default:
		return fmt.Errorf("%w: %v", ErrPanic, value)
	}
}

// Call calls the checker on this goroutine, and then done, whatever happens. A
// pass that comes after ctx has ended is not believed, and becomes [ErrLate].
// err has been through [Tame]. After a crash it wraps [ErrPanic], and Call may
// not return.
func Call(ctx context.Context, c Checker, done func(err error, crash *Crash)) {
	var err error
	returned := false
	defer func() {
		if returned {
			done(err, nil)
			return
		}
		crash := &Crash{recover(), string(debug.Stack())}
		done(crash.err(), crash)
	}()
	if err = Tame(c.Check(ctx)); err == nil {
		err = Late(ctx)
	}
	returned = true
}

// A Future carries the result of one call to another goroutine:
//
//	f := usercode.NewFuture()
//	go f.Call(ctx, checker)
//	crash, err := f.Await(ctx)
//
// The go statement is the caller's, so that a dump of stuck goroutines names it.
type Future chan outcome

type outcome struct {
	crash *Crash
	err   error
}

// NewFuture returns a future for one call.
func NewFuture() Future { return make(Future, 1) }

// Call is like the function [Call].
func (f Future) Call(ctx context.Context, c Checker) {
	Call(ctx, c, func(err error, crash *Crash) { f <- outcome{crash, err} })
}

// Await returns the result, or [ErrLate] if ctx ends first.
func (f Future) Await(ctx context.Context) (*Crash, error) {
	select {
	case o := <-f:
		return o.crash, o.err
	case <-ctx.Done():
		return nil, ErrLate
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
