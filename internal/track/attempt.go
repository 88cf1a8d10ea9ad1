package track

import (
	"cmp"
	"context"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/wakeup"
)

// An attempt is one try for a result, and a call is one invocation of a checker
// on its behalf. An attempt ends at its timeout, while its call may stay in the
// checker for ever.
type attempt struct {
	phase phase
	early bool  // It began before liveness was judged, so only a pass counts.
	calls int32 // This many calls are in the checker, with those of earlier attempts.

	Seq    uint64 // This many attempts have begun, so it is the number of the latest.
	Judged uint64 // This is the number of the last attempt that had a result.
	wanted uint64 // This is the number of the attempt that Hurry has asked for.

	began   time.Duration // This is in counted time.
	limit   time.Duration // The attempt times out after this much counted time.
	silence silence

	// These are in real time.
	beganReal time.Duration
	ended     time.Duration
	due       time.Duration
	notBefore time.Duration // The checker has said that asking sooner would do harm.
}

type phase uint8

const (
	resting phase = iota // It waits until it is due.
	queued               // It waits until earlier calls leave room.
	calling
)

// A silence is what gaps have left unfinished since the last result.
type silence struct {
	spent time.Duration    // Attempts that were interrupted have waited this long in all.
	cause *outcome.Reading // This error came across a freeze.
	cuts  int              // This many calls have reached their deadline only because of a freeze.
}

// maxDoublings limits the doubling of an attempt's time in a process that hardly runs.
const maxDoublings = 6

const minPause = 10 * time.Millisecond

// Awaits reports whether that attempt is under way, with its call.
func (c *Check) Awaits(seq uint64) bool { return c.phase == calling && c.Seq == seq }

// TimeLeft returns the time until the attempt under way times out.
func (c *Check) TimeLeft(now counted.Moment) time.Duration {
	return c.limit - (now.Counted - c.began)
}

func (c *Check) hasRoom() bool {
	return c.phase == queued && int(c.calls) < c.MaxCalls
}

// undecided reports whether a window is open, and the attempt that will decide
// it has yet to begin.
func (c *Check) undecided() bool {
	return c.State.InWindow() && c.began-c.opened < c.Grace
}

// hurry makes the next attempt due, whatever the checker has asked.
// One that is under way sets the time anew when it ends.
func (c *Check) hurry(now counted.Moment) { c.due, c.notBefore = now.Real, 0 }

// advance begins an attempt if one is due, and gives it its call if there is room.
func (c *Check) advance(change *Change, now counted.Moment) {
	if c.Due(now) <= now.Real {
		c.begin(change, now)
	}
	if c.hasRoom() {
		c.phase = calling
		change.Call = true
		c.calls++
	}
}

// begin begins an attempt, unless one is under way.
//
// One interruption leaves it its whole timeout, so that cannot fail a slow but
// healthy check. After that the time adds up, so no run of them can hide a silent
// one. But the limit only ever halves, which leaves a checker time to say why.
func (c *Check) begin(change *Change, now counted.Moment) {
	a := &c.attempt
	timeout := c.Timeout
	if a.phase != resting {
		return
	}
	overdrawn := max(a.silence.spent-timeout, 0)
	a.limit = max(timeout-overdrawn, a.limit/2, time.Millisecond)
	a.limit = min(a.limit, timeout)
	if cuts := a.silence.cuts; cuts > 1 {
		// Freezes keep coming, and a deadline goes by real time. So allow more of that.
		a.limit = timeout << min(cuts-1, maxDoublings)
	}
	a.phase = queued
	a.early = false
	a.began = now.Counted
	a.beganReal = now.Real
	a.Seq++
	change.Began = true
}

// expire ends the attempt under way at the end of the grace window, or at its
// timeout, and reports whether it did.
func (c *Check) expire(change *Change, ev Event, now counted.Moment) bool {
	a := &c.attempt
	switch {
	case a.phase == resting:
		// There is no attempt to end.
	case c.undecided() && c.GraceLeft(now) <= 0:
		c.drop(change, now)
	case c.TimeLeft(now) <= 0:
		c.timeOut(change, a.silence.spent+a.limit, ev.Random, now)
	}
	return change.Ended
}

// A reception is what is made of a checker's answer.
type reception uint8

const (
	accept            reception = iota // The answer is the attempt's result.
	repeatCutCall                      // A freeze has used up the call's time, so the attempt is made again.
	countAsTimeout                     // A freeze has used up the call's time, but the checker has had its chances.
	retryKeepingCause                  // The failure earns one early retry, and stays the cause if that gets no answer.
)

// receive decides what is made of an answer. If the process was frozen meanwhile, the
// checker's deadlines ran on, so the answer may be the freeze's doing.
func (c *Check) receive(got *outcome.Reading, now counted.Moment) reception {
	realTime := now.Real - c.beganReal
	countedTime := now.Counted - c.began
	wasFrozen := realTime > countedTime
	doubtfulFailure := wasFrozen && got.Outcome.Fails() && got.RetryAfter <= 0 && !c.early
	// A checker may return nil only because its context has ended.
	doubtful := doubtfulFailure || got.Outcome == outcome.Passed
	cutShort := doubtful && realTime >= c.limit
	hadRetry := c.silence.cause != nil
	hasTimeLeft := c.silentFor(now)/2 < c.Timeout

	switch {
	case cutShort && !hadRetry && hasTimeLeft:
		return repeatCutCall
	case cutShort:
		return countAsTimeout
	case doubtfulFailure && !hadRetry:
		return retryKeepingCause
	default:
		return accept
	}
}

// silentFor returns how long the attempt under way, and those that were interrupted before it, have waited.
func (c *Check) silentFor(now counted.Moment) time.Duration {
	return c.silence.spent + now.Counted - c.began
}

// answer takes what the checker said.
func (c *Check) answer(change *Change, ev Event, now counted.Moment) {
	switch c.receive(ev.Reading, now) {
	case repeatCutCall:
		c.interrupt(change, now)
		c.silence.cuts++
	case countAsTimeout:
		c.timeOut(change, c.silentFor(now), ev.Random, now)
	case retryKeepingCause:
		c.interrupt(change, now)
		cause := *ev.Reading
		c.silence.cause = &cause
	case accept:
		c.conclude(change, ev.Reading, ev.Random, now)
	}
}

// timeOut ends the attempt after that much silence.
func (c *Check) timeOut(change *Change, silence time.Duration, random uint32, now counted.Moment) {
	got := outcome.Of(timeoutError{silence.Round(time.Millisecond), c.phase == queued})
	change.TimedOut = true
	c.conclude(change, cmp.Or(c.silence.cause, &got), random, now)
}

// conclude ends the attempt with a result.
func (c *Check) conclude(change *Change, got *outcome.Reading, random uint32, now counted.Moment) {
	a := &c.attempt
	if a.early && got.Outcome.Fails() && got.Outcome != outcome.Ended {
		c.drop(change, now)
		return
	}
	change.Ended = true
	change.Result = got
	c.record(&c.Policy, got, a.began, now.Counted)

	c.Attempts++
	if got.Outcome.Works() {
		c.earlierPass = nil
	} else if c.earlierPass == nil {
		lastPass := c.LastRun
		c.earlierPass = &lastPass
	}
	c.LastRun = now.Wall
	c.Duration = now.Real - a.beganReal
	if got.Outcome.Works() {
		a.notBefore = now.Real
	} else {
		a.notBefore = now.Real + got.RetryAfter
		if got.Outcome != outcome.NotYet {
			c.Failures++
		}
	}
	a.phase = resting
	a.silence = silence{}
	a.ended = now.Real
	a.Judged = a.Seq
	a.due = c.restUntil(random, now)
	if a.wanted > a.Seq {
		c.hurry(now)
	}
}

// interrupt ends the attempt under way without a result, and makes the next one
// due. The time without an answer is remembered.
func (c *Check) interrupt(change *Change, now counted.Moment) {
	if a := &c.attempt; a.phase != resting {
		a.silence.spent += now.Counted - a.began
		a.phase = resting
		a.began = 0
		a.due = now.Real
		change.Ended = true
	}
}

// drop is like interrupt, but remembers nothing.
func (c *Check) drop(change *Change, now counted.Moment) {
	c.interrupt(change, now)
	c.silence = silence{}
}

// restUntil returns when the attempt after the last result is due. Jitter only
// ever shortens a pause, so that the stated bounds hold.
func (c *Check) restUntil(random uint32, now counted.Moment) time.Duration {
	a := &c.attempt
	pause := c.pause(now)
	return max(wakeup.Jitter(a.ended, pause, random), a.ended+min(pause, minPause), a.notBefore)
}

// pause returns the time between two attempts. A check that does not serve is
// retried after a tenth of the time that it has waited: soon, while a pass may be
// just about to come, and without flooding a dependency that stays away.
func (c *Check) pause(now counted.Moment) time.Duration {
	p := &c.Policy
	s := &c.standing
	tenth := (now.Counted - s.waitingSince) / 10
	usual := min(p.Interval, time.Second)
	longest := max(usual, p.Interval/5)
	switch {
	case s.State.Serves() && !s.NeedsPass:
		return p.Interval
	case p.RetryInterval != 0:
		return p.RetryInterval
	case s.NeedsPass:
		return min(max(tenth, minPause), longest)
	case s.Streak > 0:
		return usual
	default:
		return min(max(tenth, usual), longest)
	}
}

// A timeoutError is both ErrTimeout and context.DeadlineExceeded, so callers
// need not care whether the checker or the registry noticed first.
type timeoutError struct {
	silence time.Duration
	stuck   bool // The attempt never got its call.
}

func (t timeoutError) Error() string {
	if t.stuck {
		return "timed out after " + t.silence.String() + ", waiting for an earlier call that ignores its context"
	}
	return "timed out after " + t.silence.String()
}

func (timeoutError) Unwrap() []error { return []error{outcome.ErrTimeout, context.DeadlineExceeded} }
