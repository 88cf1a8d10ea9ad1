package watchdog

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
)

// This file makes sure that a checker answers in time. The registry takes an attempt that
// times out for a failure, and on Liveness that is a restart. A slow API server must cause none.

// impatient returns a context that ends once this share of the attempt's time is over.
func impatient(ctx context.Context, share float64) (context.Context, context.CancelFunc) {
	left := 3 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		left = time.Until(deadline)
	}
	return context.WithTimeout(ctx, time.Duration(share*float64(left)))
}

// ForRequest returns the context for a request to the API server. It ends early
// enough for the checker to say what the silence means.
func ForRequest(ctx context.Context) (context.Context, context.CancelFunc) {
	return impatient(ctx, 0.75)
}

// maxLeftBehind bounds the goroutines that wait for calls which ignore their context.
const maxLeftBehind = 3

var errLate = errors.New("no answer came in time")

// A Caller makes calls that may outlast their context. client-go's do: it sleeps before it
// repeats a request, and before v0.33 an informer's Watch takes no context at all.
// The zero value works, and is safe for concurrent use.
type Caller[T any] struct {
	leftBehind atomic.Int32
}

type result[T any] struct {
	value T
	err   error
}

// Call returns what call does, or an error as soon as ctx ends. A panic becomes an error.
// A result that comes too late goes to discard, which may be nil.
func (c *Caller[T]) Call(ctx context.Context, call func() (T, error), discard func(T)) (T, error) {
	var none T
	if c.leftBehind.Load() >= maxLeftBehind {
		return none, fmt.Errorf("%w: earlier calls have still not returned", errLate)
	}
	done := make(chan result[T], 1)
	go func() {
		got := result[T]{err: health.ErrPanic} // This stands if call ends its goroutine.
		defer func() { done <- got }()
		defer RecoverInto(&got.err)
		got.value, got.err = call()
	}()
	select {
	case got := <-done:
		return got.value, got.err
	case <-ctx.Done():
		c.leftBehind.Add(1)
		go c.awaitLate(done, discard)
		return none, fmt.Errorf("%w: %w", errLate, ctx.Err())
	}
}

func (c *Caller[T]) awaitLate(done <-chan result[T], discard func(T)) {
	defer c.leftBehind.Add(-1)
	if got := <-done; got.err == nil && discard != nil {
		discard(got.value)
	}
}

// RecoverInto makes an error of a panic on a goroutine of ours, which the registry
// could not catch. The log gets the stack with it. It must be deferred.
func RecoverInto(err *error) {
	if p := recover(); p != nil {
		*err = health.WithReason(fmt.Errorf("%w: %v\n%s", health.ErrPanic, p, debug.Stack()), "panicked")
	}
}

// Attempts runs a checker's attempts, so that none of them times out. A request is not all that
// can hold one up: an informer answers no question while it takes in a large list.
// The zero value works, and is safe for concurrent use.
type Attempts struct {
	caller Caller[verdict]

	mu       sync.Mutex
	answered bool  // An attempt has ended in time.
	last     error // The verdict of the latest such attempt.
}

// A verdict is what a checker says, as opposed to an error in getting it to speak.
type verdict struct{ err error }

// Run returns the verdict of check, after [ForProbe]. If that does not come in time, a failure that
// was known stands, and anything else becomes a warning.
func (a *Attempts) Run(ctx context.Context, check func(context.Context) error) error {
	waiting, cancel := impatient(ctx, 0.85)
	defer cancel()
	got, err := a.caller.Call(waiting, func() (verdict, error) { return verdict{check(ctx)}, nil }, nil)
	if errors.Is(err, health.ErrPanic) {
		return err
	}

	a.mu.Lock()
	if err == nil {
		a.answered, a.last = true, got.err
	}
	answered, last := a.answered, a.last
	a.mu.Unlock()

	if err == nil {
		return ForProbe(ctx, got.err)
	}
	late := Because(CannotTell, "cannot tell, since the check is held up: %w", err)
	switch {
	case !answered:
		return ForProbe(ctx, Incurable{late})
	case last == nil, health.IsDegraded(last) && !health.IsExcused(last):
		return health.Degraded(late)
	}
	return ForProbe(ctx, last)
}
