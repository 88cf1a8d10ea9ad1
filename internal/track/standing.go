package track

import (
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
)

// A State is what a check's results add up to.
type State uint8

// The states.
const (
	Untried     State = iota // no result counts
	Waiting                  // it does not work yet, and says that that is no fault
	OnProbation              // failing inside a window that only liveness grants
	Passing
	Degraded  // it works, with a warning
	Excused   // it does not work, but that must not take the replica out
	Tolerated // failing inside the grace window
	Failed
	Dead // failed, and the application has said that it is not live
)

// Serves reports whether the state allows traffic.
func (s State) Serves() bool { return Passing <= s && s <= Tolerated }

// Fails reports whether the state is past all tolerance.
func (s State) Fails() bool { return s >= Failed }

// InWindow reports whether a grace window is open.
func (s State) InWindow() bool { return s == OnProbation || s == Tolerated }

// InOutage reports whether a failure has been seen, and not yet made good.
func (s State) InOutage() bool { return s.InWindow() || s.Fails() }

// A View is the part of a check whose changes others are told of.
type View struct {
	Reason    string // of Err
	State     State
	NeedsPass bool // The first pass is outstanding, or on Startup the first since Resume.
	Unproven  bool // It is back from Off, has had no result since, and holds nothing back.
}

// A standing is the state, with what decides the next one. Its times are counted.
type standing struct {
	View
	Err          error         // It is the latest failure of the present outage, or the warning.
	HasPassed    bool          // There has been a pass, which earns the grace window.
	Streak       int           // This many passes in a row have not yet ended the outage.
	opened       time.Duration // The grace window opened then.
	waitingSince time.Duration // It has waited since then for the pass that would let it serve.
	offSince     time.Duration
	judgedFrom   time.Duration // What came before does not count against liveness.
}

// GraceLeft returns the time to the end of the open window; negative if that is past.
func (c *Check) GraceLeft(now counted.Moment) time.Duration {
	return c.Grace - (now.Counted - c.opened)
}

// Since returns how much of the time from a counted instant to now may count
// against the check.
func (c *Check) Since(t time.Duration, now counted.Moment) time.Duration {
	if c.Liveness {
		t = max(t, c.judgedFrom)
	}
	return now.Counted - t
}

// record adds the result of an attempt that began and ended at those times.
func (s *standing) record(p *Policy, got *outcome.Reading, began, now time.Duration) {
	isFirst := !s.HasPassed || s.Unproven
	s.Unproven = false
	if got.Outcome >= outcome.NotYet {
		served := s.State.Serves()
		s.State = s.fail(p, got.Outcome, began, now)
		s.Streak = 0
		if served && !s.NeedsPass {
			s.waitingSince = now
		}
	} else {
		s.NeedsPass = false
		recovering := s.State.InOutage() || !s.State.Serves()
		needsStreak := recovering && !isFirst && !p.Gate
		if needsStreak && s.Streak+1 < p.SuccessThreshold {
			s.Streak++
			return // The outage goes on, and its cause stays on show.
		}
		s.State = afterPass[got.Outcome]
		s.Streak = 0
		s.HasPassed = true
	}
	s.Err = got.Err
	s.Reason = got.Reason
}

var afterPass = [...]State{outcome.Passed: Passing, outcome.Degraded: Degraded, outcome.Excused: Excused}

// fail returns the state after a result that is no pass, and opens a window if that has one.
func (s *standing) fail(p *Policy, o outcome.Outcome, began, now time.Duration) State {
	hasServed := s.HasPassed && s.State != Waiting
	deservesGrace := p.Liveness || hasServed
	switch {
	case o == outcome.Ended || s.State == Dead:
		return Dead
	case o == outcome.NotYet:
		return Waiting
	case o == outcome.Fatal, s.State == Failed, p.Grace == 0, !deservesGrace:
		return Failed
	case s.State == Untried || s.State == Waiting:
		s.opened = now
		return OnProbation
	case !s.State.InWindow():
		s.opened = now
		return Tolerated
	case began-s.opened < p.Grace:
		// Only an attempt begun after the window proves that the outage outlasted
		// it. One that merely ended late is old evidence.
		return s.State
	case p.Liveness && s.judgedFrom > s.opened && began-s.judgedFrom < p.Grace:
		// Readiness has had its window. Liveness is owed a whole one from when it
		// began to be judged.
		s.opened = s.judgedFrom
		return OnProbation
	default:
		return Failed
	}
}

// forget drops an outage that was seen before liveness was judged. Readiness
// gains nothing by that: a window that it has still ends when it would have, and
// it owes its passes in a row.
func (s *standing) forget(now time.Duration) {
	if s.State != Tolerated {
		s.State = Untried
		s.Err = nil
		s.Reason = ""
		s.waitingSince = now
	}
}

// startAgain makes a Startup check owe another pass.
func (s *standing) startAgain(p *Policy, now time.Duration) {
	if !p.Startup || s.NeedsPass {
		return
	}
	if p.onlyStartup() { // Its one result is void.
		s.View = View{}
		s.Err = nil
		s.HasPassed = false
	}
	s.NeedsPass = true
	s.waitingSince = now
}
