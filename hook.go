package health

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/track"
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
	maxHookWait = 100 * time.Millisecond

	// At most hookRoom attempts may be in the hook at once, and hookRoomPerCheck more for each check.
	hookRoom         = 4096
	hookRoomPerCheck = 2
)

// A tracer runs a registry's hook.
type tracer struct {
	hook             Hook
	log              *logqueue.Queue
	running          atomic.Int64
	crashed, crowded atomic.Bool // They are set once that trouble has been logged.
}

// A trace follows one attempt.
type trace struct {
	attempt Attempt
	begun   chan struct{}   // It is closed when the hook has returned.
	values  context.Context // It is what the hook returned, or nil.
	ended   chan Attempt
}

// begin starts to follow an attempt with the hook, which must be set. It returns nil if there is no room.
func (t *tracer) begin(name string, now time.Time, checks int) *trace {
	if t.running.Load() >= int64(hookRoom+hookRoomPerCheck*checks) {
		if !t.crowded.Swap(true) {
			t.log.Add(slog.LevelWarn, "health hook is too slow, so some attempts go without it", nil)
		}
		return nil
	}
	t.running.Add(1)
	tr := &trace{attempt: Attempt{Name: name, Began: now}, begun: make(chan struct{}), ended: make(chan Attempt, 1)}
	go t.follow(tr)
	return tr
}

func (t *tracer) follow(tr *trace) {
	defer t.running.Add(-1)
	usercode.Run(func() error {
		if end := tr.start(t.hook); end != nil {
			end(<-tr.ended)
		}
		return nil
	}, func(err error) {
		if crash := outcome.Of(err).Crash; crash != nil && !t.crashed.Swap(true) {
			t.log.Add(slog.LevelError, "health hook panicked", err, "check", tr.attempt.Name, "stack", crash.Stack)
		}
	})
}

func (tr *trace) start(hook Hook) (end func(Attempt)) {
	defer close(tr.begun)
	tr.values, end = hook(context.Background(), tr.attempt)
	return end
}

// end tells the hook how the attempt has ended: with a result, or else nil.
func (tr *trace) end(got *outcome.Reading, status Status, now time.Time) {
	a := tr.attempt
	a.Ended = now
	a.Status = status
	a.Dropped = got == nil
	if got != nil {
		a.Err = got.Err
	}
	tr.ended <- a
}

// awaitHook gives a call the hook's values, if they come in time. The wait is not
// the checker's fault, so its attempt begins that much later.
func (c *call) awaitHook() {
	start := time.Now()
	limit := min(c.deadline.Sub(start)/10, maxHookWait)
	select {
	case <-c.trace.begun:
		if c.trace.values != nil {
			c.values = context.WithoutCancel(c.trace.values) // the call ends with its attempt alone
		}
	case <-time.After(limit):
	}
	r := c.entry.reg
	e := c.entry
	r.locked(func(now counted.Moment) {
		delay := min(now.Wall.Sub(start), limit)
		r.stepLocked(e, track.Event{Kind: track.HeldUp, Seq: c.seq, By: delay}, now)
		if e.life.Awaits(c.seq) {
			c.deadline = now.Wall.Add(e.life.TimeLeft(now))
		}
	})
}
