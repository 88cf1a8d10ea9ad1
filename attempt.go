package health

import (
	"context"
	"math"
	"time"
)

// An attempt is one try for a result, and a call is one invocation of a checker
// on its behalf. An attempt ends at its timeout, while its call may stay in the
// checker for ever.
type attempt struct {
	seq          uint64             // attempts begun
	began, due   time.Duration      // like the next, as ages of the clock
	waitingSince time.Duration      // for a first pass
	timeout      time.Duration      // as it was then
	behind       time.Duration      // the clock, when it began
	spent        time.Duration      // counted time of the interrupted attempts since the last result
	cancel       context.CancelFunc // of its call, while that is in the checker
	trace        *trace             // nil without a hook
	tickets      *ticket            // of the calls of Refresh that wait
	calls        uint16             // in the checker, its own and earlier ones
	open         bool               // attempt number seq awaits its result
	called       bool               // it has had its call
	afterAbort   bool               // it began after an Abort had been heard
	freezes      uint8              // attempts in a row that a freeze has spoilt, up to 2
	early        bool               // it began before liveness was judged, so only a pass counts
}

// A call is to be made without the lock.
type call struct {
	entry   *entry // nil if there is no call to make
	checker Checker
	ctx     context.Context
	cancel  context.CancelFunc
	seq     uint64
	trace   *trace
	timeout time.Duration
}

func (a *attempt) begin(timeout time.Duration, c *clock, now moment) {
	a.seq++
	a.timeout = timeout
	a.began, a.behind = now.age, c.behind(now)
	a.open, a.called, a.early, a.cancel = true, false, false, nil
}

// elapsed returns the counted time since it began.
func (a *attempt) elapsed(c *clock, now moment) time.Duration {
	return now.age - a.began - (c.behind(now) - a.behind)
}

// left returns the counted time until it times out. One interruption
// leaves the next attempt its whole timeout, so it cannot fail a slow but healthy
// check. After that the time adds up, so no run of them can hide a silent one.
func (a *attempt) left(c *clock, now moment) time.Duration {
	return a.timeout - max(a.spent-a.timeout, 0) - a.elapsed(c, now)
}

// needsCall reports whether it lacks its call, and there is room for one.
func (a *attempt) needsCall(maxCalls int) bool {
	return a.open && !a.called && int(a.calls) < min(maxCalls, math.MaxUint16)
}

// enter makes its call.
func (a *attempt) enter(e *entry, now moment) call {
	a.called = true
	a.calls++
	c := call{entry: e, checker: e.Checker, seq: a.seq, trace: a.trace, timeout: a.timeout}
	c.ctx, c.cancel = context.WithDeadline(&e.link, now.Add(a.realTimeout()-(now.age-a.began)))
	a.cancel = c.cancel
	return c
}

// realTimeout is that of its call's context, which knows no counted time. In a
// process that is frozen again and again, a healthy checker needs far more.
func (a *attempt) realTimeout() time.Duration {
	if a.freezes < 2 {
		return a.timeout
	}
	return max(a.timeout, pulsesPerLimit*min(a.timeout, time.Hour))
}

// spoil is interrupt for an attempt that failed across a freeze.
func (a *attempt) spoil(c *clock, now moment) {
	a.interrupt(c, now)
	a.freezes = min(a.freezes+1, 2)
}

// leave notes that a call has returned.
func (a *attempt) leave(c call) {
	c.cancel()
	a.calls--
	if c.seq == a.seq {
		a.cancel = nil
	}
}

// drop ends it without a result, and makes the next one due.
func (a *attempt) drop(now moment) {
	if a.open && a.cancel != nil {
		a.cancel()
	}
	a.open, a.spent, a.due = false, 0, now.age
}

// interrupt is like drop, but the time without an answer is remembered.
func (a *attempt) interrupt(c *clock, now moment) {
	if a.open {
		spent := a.spent + a.elapsed(c, now)
		a.drop(now)
		a.spent = spent
	}
}

// timeOut returns its error, once the deadline has come.
func (a *attempt) timeOut(now moment) error {
	// Usually the call's context ends now by itself, with DeadlineExceeded.
	if a.cancel != nil && now.age-a.began < a.realTimeout() {
		a.cancel()
	}
	return timeoutError{a.timeout, !a.called}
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
