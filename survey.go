package health

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/track"
)

// A survey is one consistent view of a probe, from which every kind of answer
// is made after the lock has been released.
type survey struct {
	obstacles   []error // These hold the probe back, and are not checks.
	findings    []finding
	history     []Transition // This is the history of the life cycle.
	withHistory bool         // The caller sets it before the survey is made.
	starting    bool         // Readiness is waiting for the startup probe.
}

// A finding is a check as one probe sees it.
type finding struct {
	Result
	blocks    bool   // It holds the probe back.
	unstarted bool   // It holds startup back.
	gone      bool   // A group names it, and it is not registered.
	excluded  bool   // The request has excluded it.
	flag      string // This variable, if any, would have it enforced.
	view      track.View
	history   []Transition
	missing   int // This many passes are still needed, in an outage that has seen some.
}

// add appends a finding. The spare capacity of s.findings is all zero.
func (s *survey) add(e *entry, blocks bool, now counted.Moment) {
	s.findings = slices.Grow(s.findings, 1)[:len(s.findings)+1]
	f := &s.findings[len(s.findings)-1]
	e.result(&f.Result, now)
	f.blocks = blocks
	f.unstarted = e.holds&Startup != 0
	f.view = e.life.View
	f.flag = e.holdingFlag()
	if s.withHistory {
		f.history = e.history.list()
	}
	if streak := e.life.Streak; streak > 0 {
		f.missing = e.life.SuccessThreshold - streak
	}
}

func (f *finding) explain() error {
	switch {
	case f.Status == Fail || f.view.State == track.Waiting:
		return fmt.Errorf("%s: %w", f.Name, f.Err)
	case f.Err != nil:
		return fmt.Errorf("%s: %w: %w", f.Name, ErrPending, f.Err)
	default:
		return fmt.Errorf("%s: %w", f.Name, ErrPending)
	}
}

// survey fills s, which must be empty.
func (r *Registry) survey(p Probe, s *survey) {
	p = cmp.Or(p, Readiness)
	if p&^allProbes != 0 {
		s.obstacles = append(s.obstacles, fmt.Errorf("unknown probe %v", p))
	}
	r.catchUp()
	r.locked(func(now counted.Moment) {
		failing := p &^ Probe(r.verdict())
		blocking := r.obstaclesLocked(p, failing, s)
		s.findings = slices.Grow(s.findings, len(r.checks))
		for _, e := range r.inOrderLocked() {
			blocks := e.holds&blocking != 0
			if blocks || e.Probes&p != 0 {
				s.add(e, blocks, now)
			}
		}
	})
}

// obstaclesLocked notes what the life cycle has against the probes p, of which
// some are failing. It returns the conditions by which a check holds them back.
func (r *Registry) obstaclesLocked(p, failing Probe, s *survey) (blocking Probe) {
	blocking = failing & (Readiness | Startup)
	if failing&Readiness != 0 {
		blocking |= Startup
	}
	if failing&(Readiness|Liveness) != 0 {
		blocking |= notDead
		if r.phase.judgesLiveness() {
			blocking |= Liveness
		}
	}
	s.starting = p&Readiness != 0 && r.phase.begun && !r.phase.started
	if s.withHistory && p&Readiness != 0 {
		s.history = r.phase.history.list()
	}
	note := func(obstacle error, holdsBack Probe, applies bool) {
		if applies && blocking&holdsBack != 0 {
			s.obstacles = append(s.obstacles, obstacle)
		}
	}
	note(ErrNotStarted, Startup, !r.phase.begun)
	note(ErrMaintenance, Readiness, r.phase.maintenance)
	note(ErrDraining, Readiness, r.phase.draining)
	note(ErrClosed, Startup, r.phase.closed)
	note(errOverdue, notDead, r.phase.shutdown.overdue)
	return blocking
}

// surveyOne fills s with one check, judged as if it were enforced. It reports
// whether the probe has that check.
func (r *Registry) surveyOne(p Probe, name string, s *survey) (found bool) {
	r.catchUp()
	r.locked(func(now counted.Moment) {
		e := r.checks[name]
		found = e != nil && e.Probes&p != 0
		if !found {
			return
		}
		if p == Readiness && r.phase.closed { // Its last result will never be renewed.
			s.obstacles = append(s.obstacles, ErrClosed)
		}
		view := e.life.View
		if e.mode() == Off { // Whatever it last said, it is as if it had never run.
			view = track.View{NeedsPass: true}
		}
		s.add(e, unmet(view, p)&p != 0, now)
	})
	return found
}

func (s *survey) status() Status {
	if len(s.obstacles) > 0 {
		return Fail
	}
	status := Pass
	for i := range s.findings {
		switch f := &s.findings[i]; {
		case f.excluded, f.Mode == Off && !f.blocks:
			continue
		case f.blocks:
			return Fail
		case f.Status == Warn || f.Status == Fail:
			status = Warn
		}
	}
	return status
}
