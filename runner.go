package health

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/health/health/internal/grace"
)

// This file makes attempts. Whenever an entry is woken, advance looks at the
// clock and does what is due, so waking late, early or twice does no harm.
//
// An attempt and a call are different things: an attempt ends at its timeout,
// while its call may stay in the checker for ever.

// A call is one invocation of a checker, on behalf of attempt seq.
type call struct {
	ctx context.Context // nil if there is no call to make
	seq uint64
}

// runNow makes an attempt due for each running entry that has none under way.
// The caller holds the lock.
func runNow(entries []*entry, now time.Time) {
	for _, e := range entries {
		if e.source != nil {
			e.readSource(now)
		} else if !e.attempting {
			e.due = now
			e.reschedule()
		}
	}
}

// running reports whether the entry is to be given attempts.
func (e *entry) running() bool { return e.active() && !e.reg.paused() }

// active reports whether it would be, but for a pause.
func (e *entry) active() bool {
	finished := e.Probes == Startup && !e.awaited
	return e.reg.phase.begun && !e.retired && e.Mode != Off && !finished
}

// advance does what is due, and returns the call to make, if any.
func (e *entry) advance(now time.Time) (c call) {
	e.expire(now)
	if !e.attempting && !now.Before(e.due) {
		if e.source != nil {
			e.readSource(now)
			return c
		}
		e.beginAttempt(now)
	}
	if e.attempting && e.cancel == nil {
		c.seq, e.called = e.seq, e.seq
		c.ctx, e.cancel = context.WithDeadline(e.base, e.deadline())
	}
	e.reschedule()
	return c
}

func (e *entry) beginAttempt(now time.Time) {
	e.seq++
	e.attempting, e.began = true, now
}

func (e *entry) deadline() time.Time { return e.began.Add(e.Timeout) }

// undecided reports whether a window is open and the attempt that will decide
// it has yet to begin.
func (e *entry) undecided() bool { return e.state.InWindow() && e.began.Before(e.state.Ends) }

// expire deals with the end of the grace window and with the timeout.
func (e *entry) expire(now time.Time) {
	switch {
	case e.undecided() && !now.Before(e.state.Ends):
		e.dropAttempt()
		e.due = now
	case e.attempting && !now.Before(e.deadline()):
		// The call's context ends by itself, with DeadlineExceeded.
		e.endAttempt(reading{timeoutError{e.Timeout, e.called != e.seq}, grace.Failed}, now)
	}
}

func (e *entry) dropAttempt() {
	if e.attempting && e.cancel != nil {
		e.cancel()
	}
	e.attempting = false
}

func (e *entry) endAttempt(got reading, now time.Time) {
	e.attempting = false
	e.record(got, now)
	e.due = e.reg.schedule.after(now, e.pause(now))
	if e.settleRefreshes(e.seq) {
		e.due = now
	}
}

const minRetry = 10 * time.Millisecond

func (e *entry) pause(now time.Time) time.Duration {
	switch {
	case !e.awaited && e.state.Status != grace.Fail:
		return e.Interval
	case e.RetryInterval != 0:
		return e.RetryInterval
	case e.awaited:
		return min(max(now.Sub(e.waitingSince)/10, minRetry), e.Interval, time.Second)
	default:
		return min(e.Interval, time.Second)
	}
}

// reschedule sets when the entry is next woken.
func (e *entry) reschedule() {
	if !e.running() {
		e.halt()
		return
	}
	next := e.due
	if e.attempting && e.cancel != nil {
		next = e.deadline()
	}
	if e.undecided() && e.state.Ends.Before(next) {
		next = e.state.Ends
	}
	e.reg.schedule.wakeAt(e, next)
}

// halt ends the entry's attempt, and takes it out of the schedule.
func (e *entry) halt() {
	e.dropAttempt()
	e.reg.schedule.remove(e)
	e.abandonRefreshes()
}

// retire halts the entry for good.
func (e *entry) retire() {
	e.retired = true
	e.halt()
	if e.source != nil {
		e.source.unsubscribe(e)
	}
}

// invoke calls the checker, without the lock, and reports whether it returned.
// The result is handed over in a deferred call, which alone also runs after a
// panic or runtime.Goexit.
func (e *entry) invoke(c call) (returned bool) {
	var got reading
	defer func() {
		var stack []byte
		if !returned {
			got, stack = reading{panicError(recover()), grace.Failed}, debug.Stack()
		}
		e.finish(c, got, stack)
	}()
	got = readingOf(e.Checker.Check(c.ctx))
	e.reg.schedule.free.Add(1)
	return true
}

// finish records a call's result unless its attempt is over. An attempt that was
// waiting for the call is still due, and goes ahead next.
func (e *entry) finish(c call, got reading, stack []byte) {
	e.reg.mu.Lock()
	defer e.reg.unlock()
	now := time.Now()
	e.cancel()
	e.cancel = nil
	if e.attempting {
		e.expire(now)
	}
	if e.attempting && e.seq == c.seq {
		e.endAttempt(got, now)
	}
	if stack != nil && !e.stackLogged && !e.retired {
		e.stackLogged = true
		e.reg.log.note(slog.LevelError, "health checker panicked", got.err, "check", e.Name, "stack", string(stack))
	}
	e.reschedule()
}

func panicError(recovered any) error { // any: what recover returns
	if recovered == nil {
		return fmt.Errorf("%w: runtime.Goexit was called", ErrPanic)
	}
	if err, ok := recovered.(error); ok {
		return fmt.Errorf("%w: %w", ErrPanic, err)
	}
	return fmt.Errorf("%w: %v", ErrPanic, recovered)
}

// A timeoutError is both ErrTimeout and context.DeadlineExceeded, so callers
// need not care whether the checker or the registry noticed first.
type timeoutError struct {
	limit time.Duration
	stuck bool // the attempt never got its call
}

func (t timeoutError) Error() string {
	if t.stuck {
		return "timed out after " + t.limit.String() + ", waiting for an earlier call that ignores its context"
	}
	return "timed out after " + t.limit.String()
}

func (timeoutError) Unwrap() []error { return []error{ErrTimeout, context.DeadlineExceeded} }
