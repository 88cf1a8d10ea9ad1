package traffic

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// A cohort is the requests that began to wait, or to answer, between two samples. A number
// is all that is kept of them, so no flood of hanging requests costs memory here.
type cohort struct {
	waiting, answering census
	closed             time.Time
}

// A census is far below zero once its requests have been counted.
type census struct{ atomic.Int64 }

func (c *census) count() int64          { return max(c.Swap(math.MinInt64/2), 0) }
func (c *census) leave() (counted bool) { return c.Add(-1) < 0 }

// A Request is one that is being served, for a protocol that [Checker.Wrap] does not know.
// Its methods are safe for concurrent use.
type Request struct {
	checker *Checker
	ctx     requestContext

	mu    sync.Mutex
	stage stage
	in    *census   // while it waits or answers
	began time.Time // to wait
}

type stage uint8

const (
	receiving stage = iota // the client is sending, so the time is not ours
	waiting
	answering
	overdue // counted as hung
	answeringLate
	over // counted, or never to be
)

type requestContext struct {
	context.Context
	request *Request
}

type requestKey struct{}

func (c *requestContext) Value(key any) any { // the signature is Context's
	if key == (requestKey{}) {
		return c.request
	}
	return c.Context.Value(key)
}

// Begin starts a request whose client has left when ctx ends. Serve it with the context
// that is returned, and then call End. It hangs if it is not answered within HangAfter, or
// if its client gives up after more than a moment.
func (c *Checker) Begin(ctx context.Context) (context.Context, *Request) {
	r := new(Request)
	r.begin(ctx, c)
	return &r.ctx, r
}

func (r *Request) begin(ctx context.Context, c *Checker) {
	r.checker, r.ctx = c, requestContext{ctx, r}
	r.wait()
}

func (r *Request) wait() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stage == receiving {
		r.stage, r.began, r.in = waiting, time.Now(), &r.checker.arriving.Load().waiting
		r.in.Add(1)
	}
}

func (r *Request) receive() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stage == waiting {
		r.stage = receiving
		if r.in.leave() {
			r.stage = overdue
		}
	}
}

// Answering says that the answer has begun, so that it is no hang however long it lasts.
func (r *Request) Answering() {
	abandoned := r.ctx.Err() != nil
	deadline, _ := r.ctx.Deadline()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stage == waiting && r.in.leave() {
		r.stage = overdue
	}
	switch {
	case r.stage == answering || r.stage >= answeringLate:
	case abandoned:
		if r.stage == waiting && gaveUp(r.began, deadline) {
			r.checker.counters.add(hung)
		}
		r.stage = over
	case r.stage == overdue:
		r.stage = answeringLate
	default:
		r.stage, r.in = answering, &r.checker.arriving.Load().answering
		r.in.Add(1)
	}
}

// gaveUp reports whether a client that has left had waited for an answer. One whose deadline
// has come did, unless that left no time to speak of.
func gaveUp(began, deadline time.Time) bool {
	waited := time.Since(began)
	return waited >= 250*time.Millisecond || waited >= 50*time.Millisecond && !deadline.IsZero() && time.Until(deadline) < waited/10
}

// End counts the outcome, as [Checker.Record] does; but not a failure after the client has left.
func (r *Request) End(err error) {
	r.Answering()
	switch was, counted := r.finish(); {
	case was == answeringLate && err == nil:
		r.checker.counters.add(late)
	case was == answering && (err == nil && !counted || err != nil && r.ctx.Err() == nil):
		r.checker.Record(err)
	}
}

func (r *Request) finish() (was stage, counted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	was, r.stage = r.stage, over
	return was, (was == waiting || was == answering) && r.in.leave()
}

// Ignore says that the request of ctx shows nothing about this replica: its failure is an
// upstream's, or it is meant to wait. With any other context it does nothing.
func Ignore(ctx context.Context) {
	for r, ok := ctx.Value(requestKey{}).(*Request); ok; r, ok = r.ctx.Context.Value(requestKey{}).(*Request) {
		r.finish()
	}
}
