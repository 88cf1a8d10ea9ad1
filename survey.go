package health

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// A survey is one consistent view of a probe, from which every kind of answer
// is made after the lock has been released.
type survey struct {
	obstacles   []error // what holds the probe back, other than checks
	findings    []finding
	withHistory bool // set beforehand
	starting    bool // readiness is waiting for the startup probe
}

// A finding is a check as one probe sees it.
type finding struct {
	Result
	blocks    bool   // it holds the probe back
	unstarted bool   // it holds startup back
	gone      bool   // a group names it, and it is not registered
	excluded  bool   // by the request
	flag      string // the variable that would have it enforced, if any
	unproven  bool   // it is back from Off, and has yet to run
	history   []Transition
	missing   int // passes still needed, in an outage that has seen some
}

// add appends a finding. The spare capacity of s.findings is all zero.
func (s *survey) add(e *entry, blocks bool, c *clock, now moment) {
	s.findings = slices.Grow(s.findings, 1)[:len(s.findings)+1]
	f := &s.findings[len(s.findings)-1]
	e.result(&f.Result, c, now)
	f.blocks, f.unstarted = blocks, e.holds&Startup != 0
	f.unproven = e.standing.unproven
	if s.withHistory {
		f.history = e.history.list()
	}
	if e.heldByFlag {
		f.flag = e.Flag
	}
	if streak := e.standing.state.Streak; streak > 0 {
		f.missing = e.SuccessThreshold - streak
	}
}

func (f *finding) explain() error {
	switch {
	case f.Status == Fail:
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
	r.locked(func(now moment) { r.surveyLocked(p, s, now) })
}

func (r *Registry) surveyLocked(p Probe, s *survey, now moment) {
	blocking := r.obstaclesLocked(p, p&^Probe(r.verdict()), s)
	s.findings = slices.Grow(s.findings, len(r.checks))
	for _, e := range r.inOrderLocked() {
		if blocks := e.holds&blocking != 0; blocks || e.Probes&p != 0 {
			s.add(e, blocks, &r.clock, now)
		}
	}
}

// obstaclesLocked notes what the life cycle has against the probes p, of which
// some are failing. It returns the conditions by which a check holds them back.
func (r *Registry) obstaclesLocked(p, failing Probe, s *survey) (blocking Probe) {
	blocking = failing & (Readiness | Startup)
	if failing&Readiness != 0 {
		blocking |= Startup
	}
	if failing&(Readiness|Liveness) != 0 {
		if blocking |= notDead; r.phase.judgesLiveness() {
			blocking |= Liveness
		}
	}
	s.starting = p&Readiness != 0 && r.phase.begun && !r.phase.started
	if blocking&Startup != 0 && !r.phase.begun {
		s.obstacles = append(s.obstacles, ErrNotStarted)
	}
	if blocking&Readiness != 0 && r.phase.maintenance {
		s.obstacles = append(s.obstacles, ErrMaintenance)
	}
	if blocking&Readiness != 0 && r.phase.draining {
		s.obstacles = append(s.obstacles, ErrDraining)
	}
	if blocking&Startup != 0 && r.phase.closed {
		s.obstacles = append(s.obstacles, ErrClosed)
	}
	return blocking
}

var errUnregistered = errors.New("is not registered")

// survey fills s, which must be empty.
func (g *Group) survey(s *survey) {
	r := g.handler.reg
	r.locked(func(now moment) {
		blocking := r.obstaclesLocked(Readiness, Readiness, s) &^ Readiness
		for _, name := range g.checks {
			if e := r.checks[name]; e != nil {
				s.add(e, !e.clearsGroups || e.holds&blocking != 0, &r.clock, now)
			} else {
				s.findings = append(s.findings, finding{Result: Result{Name: name, Status: Fail, Err: errUnregistered}, blocks: true, gone: true})
			}
		}
		if r.verdict().has(isFit) {
			return
		}
		for _, e := range r.inOrderLocked() {
			if _, named := slices.BinarySearch(g.checks, e.Name); !named && e.holds&blocking != 0 {
				s.add(e, true, &r.clock, now)
			}
		}
		slices.SortFunc(s.findings, func(a, b finding) int { return cmp.Compare(a.Name, b.Name) })
	})
}

// surveyOne fills s with one check, judged as if it were enforced. It reports
// whether the probe has that check.
func (r *Registry) surveyOne(p Probe, name string, s *survey) (found bool) {
	r.locked(func(now moment) {
		e := r.checks[name]
		if found = e != nil && e.Probes&p != 0; !found {
			return
		}
		if p == Readiness && r.phase.closed { // its last result will never be renewed
			s.obstacles = append(s.obstacles, ErrClosed)
		}
		unmet := e.standing.unmet(p)
		if e.Mode == Off { // whatever it last said, it is as if it had never run
			unmet = (&standing{awaited: true}).unmet(p)
		}
		s.add(e, unmet&p != 0, &r.clock, now)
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
		case f.blocks:
			return Fail
		case f.Status == Warn || f.Status == Fail:
			status = Warn
		}
	}
	return status
}
