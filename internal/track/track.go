// Package track is the whole life of one check, as a pure state machine. It reads
// no clock, takes no lock and calls nothing: the caller hands [Check.Step] each
// event with its time, and does what the [Change] says.
//
// A check has two parts. Its attempt (attempt.go) goes round and round, from Start
// to Retire, unless the check is off or the clock is paused:
//
//	resting --due--> queued --room for a call--> calling
//	   ^               |                            |
//	   +---- a result, the timeout, or dropped -----+
//
// Each result moves its [State] (standing.go):
//
//	             +----------------- enough passes ------------------+
//	             v                                |                 |
//	Untried --> Passing, Degraded, Excused --> Tolerated --> Failed, Dead
//	   |                                                            ^
//	   +--> Waiting --> OnProbation (Liveness only) ----------------+
//
// Limits run out in counted time, and pauses between attempts in real time.
package track

import (
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/wakeup"
)

// A Policy is what was asked of a check. The fields are those of health.Check,
// with the defaults filled in.
type Policy struct {
	Grace, Interval, Timeout, RetryInterval time.Duration
	SuccessThreshold, MaxCalls              int
	Readiness, Liveness, Startup            bool
	Gate                                    bool // One pass is enough, whatever the threshold.
	Mode                                    uint8
	HeldByFlag                              bool // Only its flag keeps the check from being enforced.
}

// The modes, as health.Mode has them.
const (
	Enforce = iota
	Observe
	Off
)

// A Kind says what has happened.
type Kind uint8

// The kinds of event.
const (
	Start       Kind = iota // the registry has begun to run
	StartupOver             // liveness is judged from now on
	Wake                    // the time that [Check.Due] gave has come
	HeldUp                  // the call for attempt Seq begins late, By no fault of the checker's
	Returned                // that call has ended, with a Reading
	Told                    // the application has given a Reading, which needs no call
	Hurry                   // a fresh result is wanted, after the attempt under way
	Pause                   // the clock has been paused
	Resume                  // the pause has ended
	Configure               // there is a new Policy
	Retire                  // the check is unregistered, or the registry closed
)

// An Event is something that has happened to a check. Its kind says which of the
// fields count.
type Event struct {
	Kind    Kind
	Seq     uint64
	By      time.Duration
	Reading *outcome.Reading
	Policy  *Policy
	Random  uint32 // This random number picks the jitter.
}

// A Change is what a step has done. It concerns one attempt at most.
type Change struct {
	From, To View
	Began    bool             // An attempt has begun.
	Call     bool             // The caller is to call the checker for it.
	Ended    bool             // The attempt has ended.
	Result   *outcome.Reading // This is the result of an attempt that has ended, or nil if it was dropped.
	TimedOut bool
}

// A Check is one check's life. Create it with [New]. Its exported fields are for
// reading: only Step changes them.
type Check struct {
	Policy // This is the one in force.
	standing
	attempt
	stage       stage
	startupOver bool

	// These describe the attempts that have had a result.
	LastRun            time.Time
	Duration           time.Duration
	Attempts, Failures uint64

	// earlierPass is the time of the last pass if another result has come since, and the zero time
	// if none has passed. While a check passes it is nil, which saves memory.
	earlierPass *time.Time
}

// LastPass returns when the last attempt that passed ended. It is zero if none has.
func (c *Check) LastPass() time.Time {
	if c.earlierPass != nil {
		return *c.earlierPass
	}
	return c.LastRun
}

// A stage is how far the registry has come with a check.
type stage uint8

const (
	registered stage = iota
	begun
	retired
)

// New returns a check that waits for Start.
func New(p Policy) Check {
	return Check{Policy: p, standing: standing{View: View{NeedsPass: true}, judgedFrom: -wakeup.Never}}
}

// Step applies an event.
func (c *Check) Step(ev Event, now counted.Moment) Change {
	change := Change{From: c.View}
	s := &c.standing
	a := &c.attempt
	switch ev.Kind {
	case Start:
		c.stage = begun
		s.waitingSince = now.Counted
		c.hurry(now)
	case StartupOver:
		c.startupOver = true
		c.judgeAfresh(now)
	case Wake:
		if c.Running(now) && !c.expire(&change, ev, now) {
			c.advance(&change, now)
		}
	case HeldUp:
		if c.Awaits(ev.Seq) {
			a.began += ev.By
			a.beganReal += ev.By
		}
	case Returned:
		a.calls--
		if c.Awaits(ev.Seq) && !c.expire(&change, ev, now) {
			c.answer(&change, ev, now)
		}
	case Told:
		// That the application has ended counts before Start and after Retire too.
		hasEnded := ev.Reading.Outcome == outcome.Ended && c.Mode != Off
		if c.active() || hasEnded {
			c.begin(&change, now)
			c.conclude(&change, ev.Reading, ev.Random, now)
		}
	case Hurry:
		a.wanted = a.Seq + 1
		c.hurry(now)
	case Pause:
		c.interrupt(&change, now)
	case Resume:
		s.startAgain(&c.Policy, now.Counted)
		a.due = max(now.Real, a.notBefore)
	case Configure:
		c.configure(&change, ev, now)
	case Retire:
		c.stage = retired
		c.drop(&change, now)
	}
	change.To = s.View
	return change
}

// judgeAfresh begins the judging of liveness, which goes only by what is seen
// from now on: a loop that waits for startup has rightly been silent.
func (c *Check) judgeAfresh(now counted.Moment) {
	c.judgedFrom = now.Counted
	if !c.Liveness || c.State == Dead {
		return
	}
	c.silence = silence{}
	c.early = c.phase != resting
	if c.State.InOutage() {
		c.forget(now.Counted)
		c.due = max(now.Real, c.notBefore)
	}
}

// configure takes a new policy, and keeps the state.
func (c *Check) configure(change *Change, ev Event, now counted.Moment) {
	s := &c.standing
	a := &c.attempt
	old := c.Policy
	c.Policy = *ev.Policy
	paceChanged := c.Interval != old.Interval || c.RetryInterval != old.RetryInterval
	switch {
	case c.Mode == Off && old.Mode != Off:
		s.offSince = now.Counted
		c.drop(change, now)
	case c.Mode != Off && old.Mode == Off:
		// Nobody has looked meanwhile, so that time has used up no grace, and what
		// was seen before it holds nothing back.
		s.opened += now.Counted - s.offSince
		s.waitingSince = now.Counted
		s.Unproven = c.startupOver && c.active()
		c.judgeAfresh(now)
		c.hurry(now)
	case paceChanged && a.due > now.Real:
		a.due = c.restUntil(ev.Random, now)
	}
	if c.Grace < old.Grace && s.State.InWindow() && c.GraceLeft(now) <= 0 {
		c.hurry(now) // Only a fresh attempt may end the window.
	}
}

// active reports whether the check takes results. One that is only on Startup
// has finished once it has passed.
func (c *Check) active() bool {
	finished := c.onlyStartup() && !c.NeedsPass
	return c.stage == begun && c.Mode != Off && !finished
}

func (p *Policy) onlyStartup() bool { return p.Startup && !p.Readiness && !p.Liveness }

// Running reports whether the check is to be given attempts.
func (c *Check) Running(now counted.Moment) bool { return c.active() && !now.Paused }

// Due returns the real time at which the check next needs a Wake, if it is running,
// or to be Told, if it has no calls. Waking it late, early or twice does no harm.
func (c *Check) Due(now counted.Moment) time.Duration {
	a := &c.attempt
	due := c.due
	switch {
	case !c.active():
		return wakeup.Never
	case c.hasRoom():
		due = now.Real
	case a.phase != resting:
		due = wakeup.After(now.Real, c.TimeLeft(now))
	}
	if c.undecided() {
		due = min(due, wakeup.After(now.Real, c.GraceLeft(now)))
	}
	return due
}

// Limit returns the shortest limit that is running out, or [wakeup.Never].
func (c *Check) Limit() time.Duration {
	limit := wakeup.Never
	if c.phase != resting {
		limit = c.limit
	}
	if c.undecided() && c.Grace > 0 {
		limit = min(limit, c.Grace)
	}
	return limit
}
