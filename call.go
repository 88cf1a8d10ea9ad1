package health

import (
	"context"
	"sync"
	"time"

	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/usercode"
)

// A call is one invocation of a checker, and is the context that the checker gets.
//
// It is an ordinary context with a deadline, which never moves. It is made by hand only so
// that a checker which never waits for it costs no timer and no channel.
type call struct {
	entry *entry
	seq   uint64
	trace *trace

	// These two may change until the checker is called, and not after.
	deadline time.Time
	values   context.Context // It is the hook's, or nil.

	mu     sync.Mutex
	err    error
	waited context.Context // It is made when somebody first waits for the call's end.
	cancel context.CancelFunc
}

func newCall(e *entry, now counted.Moment) *call {
	return &call{
		entry:    e,
		seq:      e.life.Seq,
		deadline: now.Wall.Add(e.life.TimeLeft(now)),
		trace:    e.readExtras().trace,
	}
}

// run makes the call, without the lock, and reports whether this worker can go
// on. After a crash it may not, so another takes over.
func (c *call) run(got *outcome.Reading) (returned bool) {
	if c.trace != nil {
		c.awaitHook()
	}
	usercode.Run(func() error {
		err := c.Err()
		if err == nil { // Otherwise nobody waits for the result.
			err = c.entry.Checker.Check(c)
		}
		*got = outcome.Of(err)
		returned = true
		return nil
	}, func(crash error) {
		c.entry.reg.schedule.free.Add(1)
		if crash != nil {
			go c.entry.reg.work(c, outcome.Of(crash))
		}
	})
	return returned
}

// end ends the context, unless it has ended already.
func (c *call) end(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.endLocked(err)
}

func (c *call) endLocked(err error) {
	if c.err == nil {
		c.err = err
	}
	if c.cancel != nil {
		c.cancel()
	}
}

// waitable returns a standard context that ends when the call does.
func (c *call) waitable() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waited == nil {
		c.waited, c.cancel = context.WithDeadline(context.Background(), c.deadline)
		if c.err != nil {
			c.cancel()
		}
	}
	return c.waited
}

func (c *call) Deadline() (time.Time, bool) { return c.deadline, true }

func (c *call) Done() <-chan struct{} { return c.waitable().Done() }

func (c *call) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && time.Until(c.deadline) <= 0 {
		c.endLocked(context.DeadlineExceeded)
	}
	return c.err
}

// AfterFunc spares each context that is derived from the call a goroutine.
func (c *call) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.waitable(), f) }

func (c *call) Value(key any) any { // The signature is Context's.
	if key == (budget.AttemptKey{}) {
		return c
	}
	if c.values != nil {
		return c.values.Value(key)
	}
	return nil
}

// Lifetime makes the call a [budget.Attempt].
func (c *call) Lifetime() context.Context { return c.entry.reg.lifetime }

// UncountedTime makes the call a [budget.Attempt].
func (c *call) UncountedTime() (total time.Duration) {
	c.entry.reg.locked(func(now counted.Moment) { total = now.Real - now.Counted })
	return total
}

// callOf returns the call that ctx descends from, or nil.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(budget.AttemptKey{}).(*call)
	return c
}
