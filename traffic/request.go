package traffic

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/compare"
)

// This file follows one request from its arrival to its end. Its time is the wait for the start of
// the answer. The time in which the client is sending is not ours, and nor is the length of a stream.

// These are the codes of the failures that have none of their own.
const (
	codeError = "an error"
	codePanic = "a panic"
)

// shortestWait is how long a client must have waited for its leaving to say anything about us.
const shortestWait = 75 * time.Millisecond

// A Request is one that is being served, for a protocol that [Checker.Wrap] does not know.
// Its methods are safe for concurrent use. Only the first call of End, Fail or Refuse counts.
type Request struct {
	meter  *meter
	stripe *stripe
	ctx    requestContext
	route  routeSource
	addr   string // This is the client's.

	// The stripe's lock protects the rest.
	stage      stage
	linked     bool // It is in the stripe's list.
	prev, next *Request
	began      time.Duration
	since      time.Duration // This is when the stage began.
	waited     time.Duration // This is its time in the stage waiting, before that.

	// interim is the count that it is part of while it runs for long. It is nil otherwise.
	interim *atomic.Int64
}

// A stage is how far a request has come.
type stage uint8

const (
	waiting   stage = iota // The client waits for us.
	receiving              // We wait for the client.
	answering              // The answer has begun.
	over                   // It has been counted, or never will be.
)

type requestContext struct {
	context.Context
	request *Request
}

type requestKey struct{}

func (c *requestContext) Value(key any) any { // The signature is Context's.
	if key == (requestKey{}) {
		return c.request
	}
	return c.Context.Value(key)
}

// Begin starts a request on a route, from the client at addr, which may be empty. The client has
// left when ctx ends. Serve the request with the context that is returned, and then call End, Fail
// or Refuse. If Wrap is counting it already, this takes its place.
func (c *Checker) Begin(ctx context.Context, route, addr string) (context.Context, *Request) {
	if outer, ok := ctx.Value(requestKey{}).(*Request); ok && outer.meter == c.meter {
		outer.drop()
	}
	r := &Request{route: routeSource{given: cmp.Or(route, recordedRoute)}, addr: addr}
	r.begin(ctx, c.meter)
	return &r.ctx, r
}

func (r *Request) begin(ctx context.Context, m *meter) {
	r.meter, r.stripe = m, m.anyStripe()
	r.ctx = requestContext{ctx, r}
	r.began = m.now()
	r.since = r.began

	s := r.stripe
	s.mu.Lock()
	r.linkLocked()
	s.mu.Unlock()
}

func (r *Request) linkLocked() {
	s := r.stripe
	r.linked, r.next = true, s.running
	if s.running != nil {
		s.running.prev = r
	}
	s.running = r
}

// unlinkLocked takes the request out of the stripe's list, and out of any interim count.
func (r *Request) unlinkLocked() {
	if r.interim != nil {
		r.interim.Add(-1)
		r.interim = nil
	}
	if !r.linked {
		return
	}
	if r.prev != nil {
		r.prev.next = r.next
	} else {
		r.stripe.running = r.next
	}
	if r.next != nil {
		r.next.prev = r.prev
	}
	r.linked, r.prev, r.next = false, nil, nil
}

func (r *Request) waitedLocked(now time.Duration) time.Duration {
	if r.stage == waiting {
		return r.waited + now - r.since
	}
	return r.waited
}

// interimOutcomeLocked returns what a request counts as until it ends, if it has run for long.
func (r *Request) interimOutcomeLocked(now, long time.Duration) (o outcome, isLong bool) {
	o.client = clientOf(r.addr)
	if r.stage == answering {
		o.class, o.bucket = worked, uint8(compare.Bucket(r.waited))
		return o, now-r.began >= long
	}
	o.class = stillWaiting
	return o, r.stage == waiting && r.waitedLocked(now) >= long
}

// enter moves the request to another stage, unless its answer has begun.
func (r *Request) enter(next stage) {
	now := r.meter.now()
	clientHasLeft := next == answering && r.ctx.Err() != nil
	r.stripe.mu.Lock()
	defer r.stripe.mu.Unlock()
	if r.stage >= answering || clientHasLeft {
		return
	}
	r.waited = r.waitedLocked(now)
	r.stage, r.since = next, now
	if !r.linked { // It was counted as waiting, and no longer is.
		r.unlinkLocked()
		r.linkLocked()
	}
}

// Answering says that the answer has begun, so that it is not slow however long it lasts.
func (r *Request) Answering() { r.enter(answering) }

// End counts the request as a success if err is nil, and otherwise as this replica's failure. If the
// client has left, that counts instead. Otherwise a cancelled context is not counted.
func (r *Request) End(err error) {
	o := outcome{class: worked}
	switch {
	case errors.Is(err, context.Canceled):
		o = outcome{class: uncounted}
	case errors.Is(err, health.ErrPanic):
		o = outcome{class: failed, code: codePanic}
	case err != nil:
		o = outcome{class: failed, code: codeError}
	}
	r.finish(o, "", r.meter.now(), r.ctx.Err() != nil)
}

// Fail counts the request as this replica's failure. code is one of a few fixed words, such as "Internal".
func (r *Request) Fail(code string) {
	r.finish(outcome{class: failed, code: code}, "", r.meter.now(), false)
}

// Refuse counts the request as one that was turned down for the client's fault, with a code
// such as "NotFound". That counts only against a new version.
func (r *Request) Refuse(code string) {
	r.finish(outcome{class: refused, code: code}, "", r.meter.now(), false)
}

// finish counts the request as its client saw it. pattern is that of the ServeMux, or is empty.
func (r *Request) finish(o outcome, pattern string, now time.Duration, clientHasLeft bool) {
	var room [compare.MaxName + 1]byte
	route := r.route.appendTo(room[:0], pattern)
	client := clientOf(r.addr)

	s := r.stripe
	s.mu.Lock()
	defer s.mu.Unlock()
	was, waited := r.stage, r.waitedLocked(now)
	r.stage = over
	r.unlinkLocked()
	if clientHasLeft {
		o = o.afterClientLeft(was, waited)
	}
	if was == over || o.class == uncounted {
		return
	}
	if o.class == worked {
		o.bucket = uint8(compare.Bucket(waited))
	}
	if !r.meter.isWarm.Load() {
		s.noteTimeLocked(o.class, waited)
	}
	o.client = client
	s.countLocked(route, o)
}

// afterClientLeft returns what counts if the client has left, at that stage and after that wait.
func (o outcome) afterClientLeft(at stage, waited time.Duration) outcome {
	switch {
	case o.code == codeWriteTimeout:
		return o
	case at == answering && o.status != 0:
		return o // The client has seen the status.
	case at == answering:
		return outcome{class: worked} // The client has ended a stream.
	case at == receiving || waited < shortestWait:
		return outcome{class: uncounted}
	default:
		return outcome{class: gaveUp}
	}
}

// drop leaves the request uncounted.
func (r *Request) drop() {
	r.stripe.mu.Lock()
	defer r.stripe.mu.Unlock()
	r.stage = over
	r.unlinkLocked()
}

// isWaiting reports whether the request still has no answer.
func (r *Request) isWaiting() bool {
	r.stripe.mu.Lock()
	defer r.stripe.mu.Unlock()
	return r.stage == waiting
}

// Ignore says that the request of ctx shows nothing about this replica: its failure is an
// upstream's, or it is meant to wait. It may be called at any time before the request ends.
// With any other context it does nothing.
func Ignore(ctx context.Context) {
	for {
		r, ok := ctx.Value(requestKey{}).(*Request)
		if !ok {
			return
		}
		r.drop()
		ctx = r.ctx.Context
	}
}
