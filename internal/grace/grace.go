// Package grace decides what a run of results means for one check.
//
// It is a pure state machine. It reads no clock and starts no goroutine: the
// caller supplies each result with its times, and keeps the state.
package grace

import "time"

// Status is what a check currently counts as.
type Status uint8

// The statuses, in the order of the public ones.
const (
	Pending Status = iota
	Pass
	Warn
	Fail
)

// Outcome is how one attempt ended.
type Outcome uint8

// The outcomes. The zero value is a failure, so that nothing passes by default.
const (
	Failed   Outcome = iota // may be tolerated
	Fatal                   // may not be tolerated
	Degraded                // a pass with a warning
	Passed
)

// OK reports whether the outcome counts as a pass.
func (o Outcome) OK() bool { return o == Passed || o == Degraded }

// Policy says how much failure a check tolerates.
type Policy struct {
	Grace     time.Duration // length of the window
	Threshold int           // passes in a row that end an outage
	Unearned  bool          // the window is granted even before a first pass
}

// State is a check's history, reduced to what decides its future. The zero
// value is a check that has not run.
type State struct {
	Ends   time.Time     // end of the open window; zero if there is none
	Extra  time.Duration // by which liveness's window outlasts it; see Rejudge
	Streak int           // passes in a row during the present outage
	Status Status
	Earned bool // there has been a pass
}

// InWindow reports whether an outage is being tolerated.
func (s State) InWindow() bool { return !s.Ends.IsZero() }

// InOutage reports whether a failure has been seen and not yet made good.
func (s State) InOutage() bool { return s.Status == Fail || s.InWindow() }

// Move returns the state with its window, if one is open, ending d later.
func (s State) Move(d time.Duration) State {
	if s.InWindow() {
		s.Ends = s.Ends.Add(d)
	}
	return s
}

// Rejudge returns the state from which liveness begins to be judged, at now.
// Earlier failures say nothing of it, and it is owed a whole window. Readiness
// gains nothing by that: a window that is open still ends when it would have,
// the check is Pending for the rest, and it owes its passes in a row.
func (s State) Rejudge(p Policy, now time.Time) State {
	switch {
	case s.Status == Warn && s.InWindow():
		s.Extra = now.Add(p.Grace).Sub(s.Ends)
	case s.InOutage():
		return State{Status: Pending, Earned: s.Earned, Streak: s.Streak}
	}
	return s
}

// Next returns the state after an attempt that began at began and ended at now.
func (s State) Next(p Policy, o Outcome, began, now time.Time) State {
	if o.OK() {
		return s.pass(p, o)
	}
	s.Streak = 0
	switch {
	case s.Status == Fail, o == Fatal, p.Grace == 0, !s.Earned && !p.Unearned:
		return State{Status: Fail, Earned: s.Earned}
	case !s.InWindow():
		s.Ends = now.Add(p.Grace)
		if s.Status == Pass {
			s.Status = Warn
		}
	case began.Before(s.Ends):
	case began.Before(s.Ends.Add(s.Extra)):
		return State{Status: Pending, Earned: s.Earned, Ends: s.Ends.Add(s.Extra)}
	default:
		// Only an attempt begun after the window proves that the outage
		// outlasted it. One that merely ended late is old evidence.
		return State{Status: Fail, Earned: s.Earned}
	}
	return s
}

func (s State) pass(p Policy, o Outcome) State {
	if s.Earned && (s.InOutage() || s.Status == Pending) && s.Streak+1 < p.Threshold {
		s.Streak++
		return s
	}
	if o == Degraded {
		return State{Status: Warn, Earned: true}
	}
	return State{Status: Pass, Earned: true}
}
