package traffic

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

// atOnce is how soon a client must leave for that to be its own affair.
const atOnce = 250 * time.Millisecond

// A cohort is the requests that began between two samples. A number is all that is kept of
// those that wait, so no flood of hanging requests costs memory here.
type cohort struct {
	waiting atomic.Int64 // far below zero once they have been counted as hung
	closed  time.Time
}

func (c *cohort) giveUp() (hanging int64) { return max(c.waiting.Swap(math.MinInt64/2), 0) }

// leave reports whether the request has been counted as hung.
func (c *cohort) leave() (counted bool) { return c.waiting.Add(-1) < 0 }

// A Request is one that is being served, for a protocol that [Checker.Wrap] does not know.
// Its methods are safe for concurrent use.
type Request struct {
	checker *Checker
	ctx     requestContext
	cohort  *cohort
	began   time.Time
	stage   atomic.Uint32
}

// The stages of a request.
const (
	waiting uint32 = iota
	answering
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
	r.checker, r.ctx, r.began, r.cohort = c, requestContext{ctx, r}, time.Now(), c.arriving.Load()
	r.cohort.waiting.Add(1)
}

// Answering says that the answer has begun, so that it is no hang however long it lasts.
func (r *Request) Answering() {
	if r.stage.Load() != waiting || !r.stage.CompareAndSwap(waiting, answering) {
		return
	}
	counted, abandoned := r.cohort.leave(), r.ctx.Err() != nil
	switch {
	case abandoned:
		if r.stage.Swap(over) != over && !counted && time.Since(r.began) >= atOnce {
			r.checker.counters.add(hung)
		}
	case counted:
		r.stage.CompareAndSwap(answering, answeringLate)
	}
}

// End counts the outcome, as [Checker.Record] does; but not a failure after the client has left.
func (r *Request) End(err error) {
	r.Answering()
	switch stage := r.stage.Swap(over); {
	case stage == answeringLate && err == nil:
		r.checker.counters.add(late)
	case stage == answering && (err == nil || r.ctx.Err() == nil):
		r.checker.Record(err)
	}
}

func (r *Request) ignore() {
	if r.stage.Swap(over) == waiting {
		r.cohort.leave()
	}
}

// Ignore says that the request of ctx shows nothing about this replica: its failure is an
// upstream's, or it is meant to wait. With any other context it does nothing.
func Ignore(ctx context.Context) {
	for r, ok := ctx.Value(requestKey{}).(*Request); ok; r, ok = r.ctx.Context.Value(requestKey{}).(*Request) {
		r.ignore()
	}
}
