package service

import (
	"context"
	"math"
	"sync"
	"time"
)

// This file keeps the messages in hand. The driver watches all their deadlines, so that a message
// needs no timer and no goroutine of its own.

// returnLimit is how long a call may run on after MaxStep.
const returnLimit = 30 * time.Second

// A job is one call of Do, or one step.
type job struct {
	id        string
	keepAlive keepAlive
	timedOut  bool // Its latest try has outlasted MaxStep.

	// The hand's lock protects the rest.
	running     *try // It is nil while the message is held.
	first       try  // Most jobs have only this one, which saves them an allocation.
	extendedAt  time.Time
	isExtending bool
}

// A try is one call of the application's function, and is the context of that call.
type try struct {
	values   context.Context
	lifetime context.Context
	end      context.CancelCauseFunc
	deadline time.Time

	// The hand's lock protects the rest.
	metOutage bool
	overdue   time.Duration // It has run for this long after its deadline, in time that counts.
}

func (t *try) Deadline() (time.Time, bool) { return t.deadline, true }
func (t *try) Done() <-chan struct{}       { return t.lifetime.Done() }
func (t *try) Err() error                  { return context.Cause(t.lifetime) }
func (t *try) Value(key any) any           { return t.values.Value(key) } // The signature is Context's.

// AfterFunc lets package context derive from a try without a goroutine.
func (t *try) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(t.lifetime, f) }

// A hand holds a consumer's jobs.
type hand struct {
	mu       sync.Mutex
	jobs     map[*job]struct{}
	isClosed bool // The time for work is over.
}

func (h *hand) add(j *job) {
	if j.keepAlive.extend != nil {
		j.extendedAt = time.Now()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.jobs[j] = struct{}{}
}

func (h *hand) remove(j *job) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.jobs, j)
}

func (h *hand) beginTry(ctx context.Context, j *job, limit time.Duration) *try {
	t := &j.first
	if t.lifetime != nil {
		t = new(try)
	}
	t.values = context.WithoutCancel(ctx)
	t.lifetime, t.end = context.WithCancelCause(context.Background())
	t.deadline = time.Now().Add(limit)

	h.mu.Lock()
	defer h.mu.Unlock()
	j.running = t
	if h.isClosed {
		t.end(nil)
	}
	return t
}

// endTry reports whether a need was seen not to work during the try.
func (h *hand) endTry(j *job) (metOutage bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := j.running
	j.running = nil
	t.end(nil)
	return t.metOutage
}

// interrupt ends the contexts of the tries that are running.
func (h *hand) interrupt() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for j := range h.jobs {
		if j.running != nil {
			j.running.end(nil)
		}
	}
}

// close is interrupt, for later tries too.
func (h *hand) close() {
	h.mu.Lock()
	h.isClosed = true
	h.mu.Unlock()
	h.interrupt()
}

// A handReview is what one look over the jobs has found.
type handReview struct {
	count        int
	overdue      time.Duration // This is that of the try which is most overdue.
	nextDeadline time.Duration // This is the time until the next one.
	toExtend     []*job        // Call noteExtended for each of them.
}

// review ends the tries whose time is up. counted is the time since the last review that counts
// against those which have not returned.
func (h *hand) review(now time.Time, counted time.Duration, inOutage bool) handReview {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := handReview{count: len(h.jobs), nextDeadline: math.MaxInt64}
	for j := range h.jobs {
		if j.keepAlive.extend != nil && !j.isExtending && now.Sub(j.extendedAt) >= j.keepAlive.every {
			j.isExtending, j.extendedAt = true, now
			r.toExtend = append(r.toExtend, j)
		}
		t := j.running
		if t == nil {
			continue
		}
		t.metOutage = t.metOutage || inOutage
		if now.Before(t.deadline) {
			r.nextDeadline = min(r.nextDeadline, t.deadline.Sub(now))
			continue
		}
		t.end(context.DeadlineExceeded)
		t.overdue += min(counted, now.Sub(t.deadline))
		r.overdue = max(r.overdue, t.overdue)
	}
	return r
}

// noteExtended allows a job's next extension, and reports whether the job is still in hand.
func (h *hand) noteExtended(j *job) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	j.isExtending = false
	_, isInHand := h.jobs[j]
	return isInHand
}
