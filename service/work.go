package service

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/usercode"
)

// This file follows one message through Do.

const (
	// A message is bad if it fails this many times in a row while its needs work.
	ownFailures = 2

	// maxTries ends the tries of a message that itself brings down what it needs.
	maxTries = 6

	// longestStagger is the longest pause of a message that has met more than one outage.
	longestStagger = 5 * time.Second
)

// Work is what a session of [Service.Consume] handles its messages with. It is good until that
// session returns, and is safe for concurrent use.
type Work struct {
	consumer *consumer
	session  context.Context
	end      context.CancelFunc

	mayHandle  atomic.Bool // It is false in a session that is only there to make a need pass.
	gotAny     atomic.Bool
	handledAny atomic.Bool
}

// progress may be called on nil, which stands for no session.
func (w *Work) progress() progress {
	switch {
	case w == nil || !w.gotAny.Load():
		return noMessage
	case w.handledAny.Load():
		return handledMessage
	default:
		return gotMessage
	}
}

// A DoOption tells [Work.Do] more about a message.
type DoOption struct {
	id        string
	keepAlive keepAlive
	mistake   error
}

type keepAlive struct {
	every  time.Duration
	extend func(context.Context) error
}

// KeepAlive has extend called at that interval until Do returns, so that the broker does not give
// the message to another replica meanwhile. A third of the broker's deadline is a good interval,
// since a call may be 250ms late. An error of extend goes to the log.
func KeepAlive(every time.Duration, extend func(context.Context) error) DoOption {
	if every <= 0 || extend == nil {
		return DoOption{mistake: errors.New("service: KeepAlive needs an interval above zero, and a function")}
	}
	return DoOption{keepAlive: keepAlive{every, extend}, mistake: checkkit.ValidateDuration("service: KeepAlive's interval", every)}
}

// MessageID tells a message from others, as its offset or sequence number does. A message that
// comes back again and again then counts against the replica only once.
func MessageID(id string) DoOption { return DoOption{id: id} }

// Do calls handle, perhaps more than once, so handle must be safe to repeat.
//
// While a need of the consumer does not work, Do holds the message, and calls handle when it
// works again. After a failure the needs are checked at once. If they work, handle is tried once
// more, since a short outage may be over already. A panic, and an error that is marked
// [health.NoGrace], are not tried again. No message is tried more than six times.
//
// The result is nil, or the message's own error, which wraps [health.ErrPanic] after a panic. If
// ctx or the session ends before either is known, the result is that context's error. Give the
// message back to the broker then.
//
// handle runs on the caller's goroutine. Its context has the values of ctx, but outlives it. It
// ends after Config.MaxStep, just before a drain's time is up, or when the consumer leaves its share
// to the peers because only they can reach a need. If handle has not returned 30s after MaxStep,
// liveness fails, unless the peers share an outage of a need.
func (w *Work) Do(ctx context.Context, handle func(context.Context) error, opts ...DoOption) error {
	j := new(job)
	for _, opt := range opts {
		if opt.mistake != nil {
			return opt.mistake
		}
		j.id = cmp.Or(opt.id, j.id)
		if opt.keepAlive.extend != nil {
			j.keepAlive = opt.keepAlive
		}
	}
	w.take(j)
	defer w.consumer.hand.remove(j)

	inARow := 0 // This counts the failures that no outage explains.
	for tries := 1; ; tries++ {
		if err := w.hold(ctx); err != nil {
			return err
		}
		metOutage, failure := w.try(ctx, j, handle)
		switch {
		case failure == nil:
			return nil
		case errors.Is(failure, health.ErrPanic):
			return failure
		case health.OutcomeOf(failure) == health.OutcomeNoGrace:
			w.noteFailure(j, failure)
			return hopelessMessage{failure}
		}

		if err := w.look(ctx); err != nil {
			return err
		}
		inARow++
		if metOutage || !w.consumer.needsWork() {
			inARow = 0
		}
		if inARow == ownFailures || tries == maxTries {
			w.noteFailure(j, failure)
			return failure
		}
		if tries > 1 && inARow == 0 {
			if err := w.stagger(ctx); err != nil {
				return err
			}
		}
	}
}

// step is Do for a loop, which repeats nothing.
func (w *Work) step(ctx context.Context, step func(context.Context) error) error {
	j := new(job)
	w.take(j)
	defer w.consumer.hand.remove(j)
	if err := w.hold(ctx); err != nil {
		return err
	}
	metOutage, failure := w.try(ctx, j, step)
	if failure == nil || errors.Is(failure, health.ErrPanic) {
		return failure
	}
	if w.look(ctx) == nil && !metOutage && w.consumer.needsWork() {
		w.noteFailure(j, failure)
	}
	return failure
}

func (w *Work) take(j *job) {
	w.gotAny.Store(true)
	w.consumer.hand.add(j)
}

// try calls handle once. It also reports whether a need was seen not to work meanwhile. It notes a
// success or a crash itself, since it does not return after runtime.Goexit.
func (w *Work) try(ctx context.Context, j *job, handle func(context.Context) error) (metOutage bool, failure error) {
	c := w.consumer
	t := c.hand.beginTry(ctx, j, c.cfg.MaxStep)
	usercode.Run(func() error { return handle(t) }, func(err error) {
		failure = err
		j.timedOut = errors.Is(t.Err(), context.DeadlineExceeded)
		metOutage = c.hand.endTry(j)
		if err == nil {
			w.handledAny.Store(true)
			c.lookout.earn()
			c.outcomes.succeeded()
		} else if errors.Is(err, health.ErrPanic) {
			w.noteFailure(j, err)
		}
	})
	return metOutage, failure
}

// noteFailure is for a failure that is the message's own.
func (w *Work) noteFailure(j *job, err error) {
	c := w.consumer
	c.outcomes.failed(failure{err: err, id: j.id, timedOut: j.timedOut, at: time.Now()})
	if c.kind == aLoop {
		c.logFailure("a step has failed", err)
	} else {
		c.logFailure("a message has failed", err)
	}
}

// hold returns nil when a try may begin.
func (w *Work) hold(ctx context.Context) error {
	for {
		if err := cmp.Or(ctx.Err(), w.session.Err()); err != nil {
			return err
		}
		if w.mayHandle.Load() && w.consumer.needsWork() {
			return nil
		}
		if err := w.await(ctx, w.consumer.reviewed.next()); err != nil {
			return err
		}
	}
}

// look returns nil when the needs have results from after the call.
func (w *Work) look(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), w.session.Err()); err != nil {
		return err
	}
	return w.await(ctx, w.consumer.lookout.next())
}

// stagger waits for the end of an outage, and then for a random time. If one message brings a need
// down whenever it is tried, those that are held with it must not be tried at the same moment.
func (w *Work) stagger(ctx context.Context) error {
	if err := w.hold(ctx); err != nil {
		return err
	}
	if err := w.pause(ctx, rand.N(longestStagger)); err != nil {
		return err
	}
	return w.look(ctx)
}

func (w *Work) pause(ctx context.Context, d time.Duration) error {
	over := make(chan struct{})
	timer := time.AfterFunc(d, func() { close(over) })
	defer timer.Stop()
	return w.await(ctx, over)
}

// await waits for an event, or else returns the error of the context that has ended.
func (w *Work) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
	case <-ctx.Done():
	case <-w.session.Done():
	}
	return cmp.Or(ctx.Err(), w.session.Err())
}

// A hopelessMessage is the error of a message that is marked NoGrace. A session may return it
// without asking for a restart.
type hopelessMessage struct{ error }

func (m hopelessMessage) Unwrap() error { return m.error }
