package health

import (
	"context"
	"time"
)

// An attempt is one try for a result, and a call is one invocation of a checker
// on its behalf. An attempt ends at its timeout, while its call may stay in the
// checker for ever.
type attempt struct {
	open         bool   // attempt number seq awaits its result
	seq          uint64 // attempts begun
	called       uint64 // the attempt that the latest call was made for
	began, due   time.Time
	waitingSince time.Time          // for a first pass
	cancel       context.CancelFunc // non-nil while a call is in the checker
	base         context.Context    // of every call
}

// A call is to be made without the lock.
type call struct {
	entry   *entry // nil if there is no call to make
	checker Checker
	ctx     context.Context
	seq     uint64
}

func (a *attempt) begin(now time.Time) {
	a.seq++
	a.open, a.began = true, now
}

// needsCall reports whether the attempt is open, and no earlier call is in its way.
func (a *attempt) needsCall() bool { return a.open && a.cancel == nil }

// enter returns the context for the open attempt's call.
func (a *attempt) enter(timeout time.Duration) (ctx context.Context) {
	a.called = a.seq
	ctx, a.cancel = context.WithDeadline(a.base, a.began.Add(timeout))
	return ctx
}

// leave notes that the call has returned.
func (a *attempt) leave() {
	a.cancel()
	a.cancel = nil
}

// drop ends the attempt without a result.
func (a *attempt) drop() {
	if a.open && a.cancel != nil {
		a.cancel()
	}
	a.open = false
}

// resume puts a pause into the context of later calls. ended counts the
// attempts that have had a result.
func (a *attempt) resume(pause span, ended uint64) {
	a.waitingSince = pause.to
	if last, ok := a.base.Value(lastPauseKey{}).(span); ok && ended == last.attempts {
		pause.from = last.from // the checker may not have heard of that one yet
	}
	pause.attempts = ended
	a.base = context.WithValue(context.Background(), lastPauseKey{}, pause)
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
