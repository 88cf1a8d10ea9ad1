package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/drain"
)

// This file drives a consumer: it reads the clock and the registry, and does what the machine asks.

// reviewEvery is how often the driver looks at the needs and at the work in hand.
const reviewEvery = 250 * time.Millisecond

// These are the kinds of consumer, as errors and the log name them.
const (
	aConsumer = "consumer"
	aLoop     = "loop"
)

// A consumer is what Consume or Loop adds. It is a part of the service, and the checker of its check.
type consumer struct {
	*Service
	kind    string // It is aConsumer or aLoop.
	name    string
	needs   []string
	session func(context.Context, *Work) error

	hand     hand
	lookout  lookout
	outcomes outcomes
	failures failureLog
	reviewed signal        // It is raised each time that the driver has looked.
	ended    chan struct{} // It is closed when the driver has returned.

	lifeMu sync.Mutex
	life   life
	stuck  error // This says what has not returned, if anything.
}

func (c *consumer) messagesCheck() string { return c.name + ".messages" }

func (c *consumer) mistakes() error {
	var errs []error
	for _, name := range c.needs {
		if _, found := c.reg.Result(name); !found && !c.owns(name) {
			errs = append(errs, fmt.Errorf("the %s %q needs %q, which is no check", c.kind, c.name, name))
		}
		if name == c.name || name == c.messagesCheck() {
			errs = append(errs, fmt.Errorf("the %s %q needs %q, which is its own check", c.kind, c.name, name))
		}
	}
	return errors.Join(errs...)
}

// Validate makes Register refuse a MaxStep that makes no sense.
func (c *consumer) Validate() error {
	return checkkit.ValidateDuration("Config.MaxStep", c.cfg.MaxStep)
}

// Check gives the worst that is to be said of the consumer.
func (c *consumer) Check(context.Context) error {
	now := time.Now()
	c.lifeMu.Lock()
	life, stuck := c.life, c.stuck
	c.lifeMu.Unlock()
	return cmp.Or(stuck, life.condition(now), c.outcomes.trouble(now))
}

func (c *consumer) start(r *run) []drain.Part {
	d := &driver{consumer: c, returned: make(chan error, 1)}
	go d.run(r.ctx)
	if c.fleet != nil && c.kind == aConsumer {
		c.consumers.consult(r.ctx, c.fleet)
	}
	name := fmt.Sprintf("the %s %q", c.kind, c.name)
	return []drain.Part{{Name: name, Stage: drain.Intake, Server: drain.ServerFunc(c.awaitEnd)}}
}

// awaitEnd waits for the session and the work in hand, unless one of them is known to be stuck.
func (c *consumer) awaitEnd(ctx context.Context) error {
	c.lifeMu.Lock()
	stuck := c.stuck
	c.lifeMu.Unlock()
	if stuck != nil {
		return stuck
	}
	select {
	case <-c.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A driver is the goroutine that runs a consumer's machine. Only it uses these fields.
type driver struct {
	*consumer
	independent []string   // These needs have worked without a session.
	work        *Work      // It belongs to the latest session, and is nil before the first.
	returned    chan error // It gets the result of each session.
	shown       string     // This is the reason that the check was last asked to show.

	lastReview time.Time
	closingFor time.Duration // The session has had this long to return, with nothing in hand.
}

func (d *driver) run(ctx context.Context) {
	defer close(d.ended)
	defer d.hand.close()
	d.independent = d.independentNeeds()
	d.lastReview = time.Now()
	lastCall := d.drainer.LastCall()
	timer := time.NewTimer(reviewEvery)
	defer timer.Stop()
	for {
		changed := d.reg.Changed()
		next, isOver := d.review(ctx)
		if isOver {
			return
		}
		timer.Reset(next)
		select {
		case <-changed:
		case <-timer.C:
		case err := <-d.returned:
			d.noteReturn(err)
		case <-lastCall:
			lastCall = nil
			d.hand.close()
		case <-ctx.Done():
			return
		}
	}
}

// review takes one step of the machine, and looks over the work in hand. It returns how soon it is
// due again, and whether the consumer has ended.
func (d *driver) review(ctx context.Context) (next time.Duration, isOver bool) {
	s, now := d.readSituation(d.independent), time.Now()
	// Time in which the process did not run, or the peers have our outage too, makes nothing stuck.
	counted := min(now.Sub(d.lastReview), 2*reviewEvery)
	if s.sharedOutage {
		counted = 0
	}
	d.lastReview = now

	d.lifeMu.Lock()
	action := d.life.step(s, d.work.progress(), now)
	life := d.life
	d.lifeMu.Unlock()
	d.act(ctx, action, s)

	inHand := d.hand.review(now, counted, !s.needsWork())
	for _, j := range inHand.toExtend {
		d.extend(ctx, j)
	}
	d.noteStuck(inHand, life.state, counted)
	d.reviewed.raise()
	d.showChange(ctx)

	next = min(reviewEvery, d.cfg.MaxStep, inHand.nextDeadline)
	if life.state == backingOff {
		next = min(next, backoff(life.fruitless)-now.Sub(life.entered))
	}
	takesNoMore := life.state == stopped || life.state == dead && s.draining
	return next, takesNoMore && inHand.count == 0
}

func (d *driver) act(ctx context.Context, action action, s situation) {
	switch action {
	case beginSession:
		d.begin(ctx, s)
	case endSession:
		d.work.end()
	case handOver:
		d.work.end()
		d.hand.interrupt()
	case carryOn:
		if d.work != nil && !s.standsAside() {
			d.work.mayHandle.Store(true)
		}
	}
}

func (d *driver) begin(ctx context.Context, s situation) {
	work := &Work{consumer: d.consumer}
	work.mayHandle.Store(!s.standsAside())
	work.session, work.end = context.WithCancel(ctx)
	d.work = work
	checkkit.Go(func() (err error) {
		// The label puts the session's goroutines first in the drain's post-mortem.
		pprof.Do(work.session, pprof.Labels("loop", d.name), func(ctx context.Context) { err = d.session(ctx, work) })
		return err
	}, func(err error) { d.returned <- err })
}

func (d *driver) noteReturn(err error) {
	d.work.end()
	d.lifeMu.Lock()
	fault := d.life.sessionReturned(err, d.work.progress(), time.Now())
	d.lifeMu.Unlock()
	if errors.Is(err, health.ErrPanic) {
		fault = err // A panic is worth its stack even if the session was to end.
	}
	if fault != nil {
		d.logFailure("a session has failed", fault)
	}
}

func (d *driver) noteStuck(inHand handReview, state state, counted time.Duration) {
	d.closingFor += counted
	if state != closing || inHand.count > 0 {
		d.closingFor = 0
	}
	var stuck error
	switch {
	case inHand.overdue >= returnLimit:
		stuck = fmt.Errorf("a call has not returned %v after MaxStep (%v) ended its context", returnLimit, d.cfg.MaxStep)
	case d.closingFor >= d.cfg.MaxStep+returnLimit:
		stuck = fmt.Errorf("a session has not returned %v after its context ended", d.cfg.MaxStep+returnLimit)
	}
	d.lifeMu.Lock()
	defer d.lifeMu.Unlock()
	d.stuck = health.WithReason(stuck, "stuck")
}

// showChange has the check run at once if it has something new to say.
func (d *driver) showChange(ctx context.Context) {
	reason := health.ReasonOf(d.Check(ctx))
	if reason == d.shown {
		return
	}
	d.shown = reason
	go d.reg.Recheck(ctx, d.name) //nolint:errcheck // It fails only when the service has ended.
}

// extend calls the function of a message's KeepAlive.
func (d *driver) extend(ctx context.Context, j *job) {
	ctx, cancel := context.WithTimeout(ctx, max(j.keepAlive.every, time.Second))
	checkkit.Go(func() error { return j.keepAlive.extend(ctx) }, func(err error) {
		cancel()
		isInHand := d.hand.noteExtended(j)
		if err != nil && isInHand {
			d.logFailure("a message's deadline could not be extended", err)
		}
	})
}

// A signal wakes all who wait for it. The zero value works.
type signal struct {
	mu     sync.Mutex
	raised chan struct{} // It is nil while nobody waits.
}

// next returns a channel that is closed when the signal is next raised.
func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}
