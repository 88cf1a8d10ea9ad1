package health

import (
	"time"

	"github.com/health/health/internal/grace"
)

// A standing is what a check's results add up to.
type standing struct {
	state              grace.State
	err                error
	since              time.Time
	lastRun, lastPass  time.Time
	duration           time.Duration
	attempts, failures uint64
	awaited            bool // a first pass is outstanding
	stackLogged        bool // in this outage
}

// A summary is the part of a standing whose changes others are told of.
type summary struct {
	status    Status
	awaited   bool
	graceEnds time.Time
}

func (s summary) inWindow() bool { return !s.graceEnds.IsZero() }

func (s *standing) summary() summary {
	return summary{Status(s.state.Status), s.awaited, s.state.Ends}
}

// A reading is what a checker said, already classified, so that recording it
// needs no call into the error's methods.
type reading struct {
	err     error
	outcome grace.Outcome
}

func readingOf(err error) reading { return reading{err, outcomeOf(err)} }

// record adds the result of an attempt.
func (s *standing) record(got reading, p grace.Policy, c *clock, began, now time.Time) {
	before := s.state.Status
	s.state = s.state.Next(p, got.outcome, c.counted(began), c.counted(now))

	s.attempts++
	s.lastRun, s.duration = now, now.Sub(began)
	if got.outcome.OK() {
		s.lastPass, s.awaited = now, false
	} else {
		s.failures++
	}
	// A pass that does not yet end the outage leaves its cause on show.
	if !got.outcome.OK() || !s.state.InOutage() {
		s.err = got.err
	}
	if !s.state.InOutage() {
		s.stackLogged = false
	}
	if s.state.Status != before {
		s.since = now
	}
}

// resume allows for a pause, after which a Startup check must pass again.
func (s *standing) resume(probes Probe, pause span) {
	s.state = s.state.Delay(pause.to.Sub(pause.from))
	if probes == Startup && !s.awaited {
		s.state, s.err, s.since = grace.State{}, nil, pause.to // its one result is void
	}
	if probes&Startup != 0 {
		s.awaited = true
	}
}

// unmet returns the probes whose condition the standing does not meet.
func (s *standing) unmet() Probe {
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
	return p
}
