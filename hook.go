package health

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/usercode"
)

// A Hook is told when an attempt begins. The values of the context that it
// returns, such as a span, reach the checker. end, which may be nil, is told once
// how the registry judged the attempt, even if the checker never returns.
//
// Both run on a goroutine of the attempt's own, and hold up no verdict. The
// checker waits for the hook for a tenth of its Timeout, and 100ms at most, which
// is not taken from it. A Gate or Heartbeat does not wait at all, so go by the
// attempt's times and not by the clock. While very many calls of a hook are stuck,
// attempts go without it.
type Hook func(ctx context.Context, a Attempt) (_ context.Context, end func(Attempt))

// An Attempt is what a [Hook] is told. As it begins, only Name and Began are set.
type Attempt struct {
	Name         string // of the check
	Began, Ended time.Time
	Err          error  // the failure or warning; nil for a pass
	Status       Status // of the check afterwards

	// Dropped says that the attempt counts neither as a pass nor as a failure. It
	// was overtaken, as by Pause, Close or the end of a grace window.
	Dropped bool
}

const (
	maxHookWait      = 100 * time.Millisecond
	hookRoom         = 4096 // attempts that may be in the hook at once,
	hookRoomPerCheck = 2    // and this many more for each check
)

// A tracer runs a registry's hook.
type tracer struct {
	hook             Hook
	log              *logqueue.Queue
	running          atomic.Int64
	crashed, crowded atomic.Bool // each is logged once
}

// A trace follows one attempt.
type trace struct {
	attempt Attempt
	begun   chan struct{}   // closed when the hook has returned
	values  context.Context // what it returned, or nil
	ended   chan Attempt
}

// begin returns nil if there is no hook, or no room.
func (t *tracer) begin(name string, now moment, checks int) *trace {
	if t.hook == nil {
		return nil
	}
	if t.running.Load() >= int64(hookRoom+hookRoomPerCheck*checks) {
		if !t.crowded.Swap(true) {
			t.log.Add(slog.LevelWarn, "health hook is too slow, so some attempts go without it", nil)
		}
		return nil
	}
	t.running.Add(1)
	tr := &trace{attempt: Attempt{Name: name, Began: now.Time}, begun: make(chan struct{}), ended: make(chan Attempt, 1)}
	go t.follow(tr)
	return tr
}

func (t *tracer) follow(tr *trace) {
	defer t.running.Add(-1)
	both := CheckerFunc(func(ctx context.Context) error {
		if end := tr.start(ctx, t.hook); end != nil {
			end(<-tr.ended)
		}
		return nil
	})
	usercode.Call(context.Background(), both, func(err error, crash *usercode.Crash) {
		if crash != nil && !t.crashed.Swap(true) {
			t.log.Add(slog.LevelError, "health hook panicked", err, "check", tr.attempt.Name, "stack", crash.Stack)
		}
	})
}

func (tr *trace) start(ctx context.Context, hook Hook) (end func(Attempt)) {
	defer close(tr.begun)
	tr.values, end = hook(ctx, tr.attempt)
	return end
}

// awaitHook gives a call the hook's values, if they come in time. The wait is not
// the checker's fault, so its attempt begins that much later.
func (r *Registry) awaitHook(c call) call {
	limit, start := min(c.timeout/10, maxHookWait), time.Now()
	wait := time.NewTimer(limit)
	defer wait.Stop()
	var values context.Context
	select {
	case <-c.trace.begun:
		values = c.trace.values
	case <-wait.C:
	}
	r.locked(func(now moment) {
		if a := &c.entry.attempt; a.open && a.seq == c.seq {
			a.leave(c)
			a.began += min(now.Sub(start), limit)
			c = a.enter(c.entry, now)
			r.rescheduleLocked(c.entry, now)
		}
	})
	if values != nil {
		c.ctx = withValues{c.ctx, values}
	}
	return c
}

// withValues ends with the call's own context, whatever the hook's does.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// endTrace tells the hook how the entry's attempt has ended: with a result
// that counts, or else nil.
func (e *entry) endTrace(got *reading, now moment) {
	tr := e.attempt.trace
	if tr == nil {
		return
	}
	e.attempt.trace = nil
	a := tr.attempt
	if a.Ended, a.Status, a.Dropped = now.Time, e.standing.summary().status, got == nil; got != nil {
		a.Err = got.err
	}
	tr.ended <- a
}
