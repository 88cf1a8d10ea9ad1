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
	phase            phase
	early            bool   // it began before liveness was judged, so only a pass counts
	Seq              uint64 // attempts begun
	Judged, wanted   uint64 // the last of them to have a result, and the one that Hurry asks for
	calls            int    // in the checker, its own and earlier ones
	began, beganReal time.Duration
	limit            time.Duration
	silence          silence

	// These are in real time.
	ended, due time.Duration
	notBefore  time.Duration // the checker has said that asking sooner would do harm
}

type phase uint8

const (
	resting phase = iota // until due
	queued               // until earlier calls leave room
	calling
)

// A silence is what gaps have left unfinished since the last result.
type silence struct {
	spent time.Duration    // by attempts that a pause has interrupted
	cause *outcome.Reading // an error that came across a freeze
	cuts  int              // This many calls have reached their deadline only because of a freeze.
}

// maxStretch limits the doubling of an attempt's time in a process that hardly runs.
const maxStretch = 6

const minPause = 10 * time.Millisecond

// Awaits reports whether that attempt is under way, with its call.
func (c *Check) Awaits(seq uint64) bool { return c.phase == calling && c.Seq == seq }

// TimeLeft returns the time until the attempt under way times out.
func (c *Check) TimeLeft(now counted.Moment) time.Duration {
	return c.limit - (now.Counted - c.began)
}

func (c *Check) hasRoom() bool {
	return c.phase == queued && c.calls < c.MaxCalls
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
		c.phase, change.Call = calling, true
		c.calls++
	}
}

// begin begins an attempt, unless one is under way.
//
// One interruption leaves it its whole timeout, so that cannot fail a slow but
// healthy check. After that the time adds up, so no run of them can hide a silent
// one. But the limit only ever halves, which leaves a checker time to say why.
func (c *Check) begin(change *Change, now counted.Moment) {
	a, timeout := &c.attempt, c.Timeout
	if a.phase != resting {
		return
	}
	a.limit = min(timeout, max(timeout-max(a.silence.spent-timeout, 0), a.limit/2, time.Millisecond))
	if cuts := a.silence.cuts; cuts > 1 {
		// Freezes keep coming, and a deadline goes by real time. So allow more of that.
		a.limit = timeout << min(cuts-1, maxStretch)
	}
	a.phase, a.early, a.began, a.beganReal = queued, false, now.Counted, now.Real
	a.Seq++
	change.Began = true
}

// expire ends the attempt under way at the end of the grace window, or at its
// timeout, and reports whether it did.
func (c *Check) expire(change *Change, ev Event, now counted.Moment) bool {
	switch a := &c.attempt; {
	case a.phase == resting:
	case c.undecided() && c.GraceLeft(now) <= 0:
		c.drop(change, now)
	case c.TimeLeft(now) <= 0:
		c.timeOut(change, a.silence.spent+a.limit, ev.Luck, now)
	}
	return change.Ended
}

// answer takes what the checker said. If the process was frozen meanwhile, the
// checker's deadlines ran on, so the result may be the freeze's doing.
func (c *Check) answer(change *Change, ev Event, now counted.Moment) {
	a, got := &c.attempt, ev.Reading
	realTime, countedTime := now.Real-a.beganReal, now.Counted-a.began
	doubtfulFailure := realTime > countedTime && got.Outcome.Fails() && got.RetryAfter <= 0 && !a.early
	// A checker may return nil only because its context has ended.
	cutShort := realTime >= a.limit && (doubtfulFailure || got.Outcome == outcome.Passed)
	spent := a.silence.spent + countedTime

	switch {
	case cutShort && a.silence.cause == nil && spent/2 < c.Timeout:
		c.interrupt(change, now)
		a.silence.cuts++
	case cutShort:
		c.timeOut(change, spent, ev.Luck, now)
	case doubtfulFailure && a.silence.cause == nil:
		// It earns one early retry, and stays the cause if that gets no answer.
		c.interrupt(change, now)
		cause := *got
		a.silence.cause = &cause
	default:
		c.conclude(change, got, ev.Luck, now)
	}
}

// timeOut ends the attempt after that much silence.
func (c *Check) timeOut(change *Change, silence time.Duration, luck uint32, now counted.Moment) {
	got := outcome.Of(timeoutError{silence.Round(time.Millisecond), c.phase == queued})
	change.TimedOut = true
	c.conclude(change, cmp.Or(c.silence.cause, &got), luck, now)
}

// conclude ends the attempt with a result.
func (c *Check) conclude(change *Change, got *outcome.Reading, luck uint32, now counted.Moment) {
	a := &c.attempt
	if a.early && got.Outcome.Fails() && got.Outcome != outcome.Ended {
		c.drop(change, now)
		return
	}
	change.Ended, change.Result = true, got
	c.record(&c.Policy, got, a.began, now.Counted)

	c.Attempts++
	c.LastRun, c.Duration = now.Wall, now.Real-a.beganReal
	if got.Outcome.Works() {
		c.LastPass, a.notBefore = now.Wall, now.Real
	} else if a.notBefore = now.Real + got.RetryAfter; got.Outcome != outcome.NotYet {
		c.Failures++
	}
	a.phase, a.silence, a.ended, a.Judged = resting, silence{}, now.Real, a.Seq
	if a.due = c.restUntil(luck, now); a.wanted > a.Seq {
		c.hurry(now)
	}
}

// interrupt ends the attempt under way without a result, and makes the next one
// due. The time without an answer is remembered.
func (c *Check) interrupt(change *Change, now counted.Moment) {
	if a := &c.attempt; a.phase != resting {
		a.silence.spent += now.Counted - a.began
		a.phase, a.began, a.due, change.Ended = resting, 0, now.Real, true
	}
}

// drop is like interrupt, but remembers nothing.
func (c *Check) drop(change *Change, now counted.Moment) {
	c.interrupt(change, now)
	c.silence = silence{}
}

// restUntil returns when the attempt after the last result is due. Jitter only
// ever shortens a pause, so that the stated bounds hold.
func (c *Check) restUntil(luck uint32, now counted.Moment) time.Duration {
	a, pause := &c.attempt, c.pause(now)
	return max(wakeup.Jitter(a.ended, pause, luck), a.ended+min(pause, minPause), a.notBefore)
}

// pause returns the time between two attempts. A check that does not serve is
// retried after a tenth of the time that it has waited: soon, while a pass may be
// just about to come, and without flooding a dependency that stays away.
func (c *Check) pause(now counted.Moment) time.Duration {
	p, s := &c.Policy, &c.standing
	tenth, usual := (now.Counted-s.waitingSince)/10, min(p.Interval, time.Second)
	longest := max(usual, p.Interval/5)
	switch {
	case s.State.Serves() && !s.Owed:
		return p.Interval
	case p.RetryInterval != 0:
		return p.RetryInterval
	case s.Owed:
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
	stuck   bool // the attempt never got its call
}

func (t timeoutError) Error() string {
	if t.stuck {
		return "timed out after " + t.silence.String() + ", waiting for an earlier call that ignores its context"
	}
	return "timed out after " + t.silence.String()
}

func (timeoutError) Unwrap() []error { return []error{outcome.ErrTimeout, context.DeadlineExceeded} }
