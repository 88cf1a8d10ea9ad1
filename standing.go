package health

import (
	"time"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/usercode"
)

// A standing is what a check's results add up to.
type standing struct {
	state              grace.State
	err                error
	since              time.Time
	lastRun, lastPass  time.Time
	duration           time.Duration
	attempts, failures uint64
	offSince           *time.Time // in counted time; nil unless it was switched off inside a window
	awaited            bool       // a first pass is outstanding
	unproven           bool       // it is back from Off, and has had no result since
	aborted            bool       // a heartbeat that it reads was aborted, and that is not forgiven
}

// A summary is the part of a standing whose changes others are told of.
type summary struct {
	status    Status
	awaited   bool
	unproven  bool
	dead      bool      // the application has said that it is not live
	graceEnds time.Time // in counted time
}

func (s summary) inWindow() bool { return !s.graceEnds.IsZero() }

func (s *standing) summary() summary {
	return summary{Status(s.state.Status), s.awaited, s.unproven, s.aborted && s.state.Status == grace.Fail, s.state.Ends}
}

// A reading is what a checker said, already classified, so that recording it
// needs no call into the error's methods.
type reading struct {
	err     error
	outcome grace.Outcome
}

func readingOf(err error) reading {
	err = usercode.Tame(err)
	return reading{err, outcomeOf(err)}
}

// record adds the result of an attempt.
func (s *standing) record(got reading, p grace.Policy, a *attempt, c *clock, now moment) {
	before := s.state.Status
	var began, ended time.Time // in counted time; a pass needs neither
	if !got.outcome.OK() {
		ended = c.counted(now)
		began = ended.Add(-a.elapsed(c, now))
	}
	s.state = s.state.Next(p, got.outcome, began, ended)

	s.attempts++
	s.unproven = false
	s.lastRun, s.duration = now.Time, now.age-a.began
	if got.outcome.OK() {
		s.lastPass, s.awaited = now.Time, false
		s.aborted = s.aborted && !a.afterAbort // its wrapper sees no harm in that
	} else {
		s.failures++
	}
	// A pass that does not yet end the outage leaves its cause on show.
	if !got.outcome.OK() || s.state.Streak == 0 {
		s.err = got.err
	}
	if s.state.Status != before {
		s.since = now.Time
	}
}

// startAgain makes a Startup check owe another pass.
func (s *standing) startAgain(probes Probe, now moment) {
	if probes == Startup && !s.awaited {
		s.state, s.err, s.since = grace.State{}, nil, now.Time // its one result is void
	}
	s.awaited = true
}

// suspend is for a check that is switched off. Nobody looks meanwhile, so that
// time uses up no grace.
func (s *standing) suspend(c *clock, now moment) {
	if s.state.InWindow() {
		counted := c.counted(now)
		s.offSince = &counted
	}
}

// revive is for a check that is switched on again, and may be about to run.
func (s *standing) revive(runs bool, c *clock, now moment) {
	if s.offSince != nil {
		s.state, s.offSince = s.state.Move(c.counted(now).Sub(*s.offSince)), nil
	}
	s.unproven = runs
}

// rejudge forgets what counts against liveness.
func (s *standing) rejudge(p grace.Policy, c *clock, now moment) {
	before := s.state.Status
	if s.state = s.state.Rejudge(p, c.counted(now)); s.state.Status != before {
		s.since = now.Time
	}
	if s.state.Status == grace.Pending {
		s.err = nil
	}
}

// unmet returns those of the probes whose condition the standing does not meet,
// and notDead if that is unmet too.
func (s *standing) unmet(probes Probe) Probe {
	var p Probe
	switch s.state.Status {
	case grace.Pending:
		p = Readiness
	case grace.Fail:
		p = Readiness | Liveness
	}
	if s.awaited {
		p |= Startup
	}
	if p &= probes; s.summary().dead {
		p |= notDead
	}
	return p
}
