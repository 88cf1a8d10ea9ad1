package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"
)

// A Status is the standing of a check or a probe.
type Status uint8

// The statuses.
const (
	Pending Status = iota // no result counts yet
	Pass
	Warn // degraded, or failing inside the grace window
	Fail
)

// String returns "pending", "pass", "warn" or "fail".
func (s Status) String() string {
	if s > Fail {
		return fmt.Sprintf("Status(%d)", uint8(s))
	}
	return [...]string{"pending", "pass", "warn", "fail"}[s]
}

// A Result is a copy of one check's state.
type Result struct {
	Name   string
	Status Status
	Err    error // the latest failure of the present outage, or the warning; else nil

	Probes Probe
	Mode   Mode          // as in force, after the flag and the variables
	Grace  time.Duration // likewise

	Since time.Time // when Status began

	// GraceEnds is the end of the open grace window, and zero outside one. It
	// lies in the past while the attempts that decide the outage are made.
	GraceEnds time.Time

	LastRun, LastPass  time.Time     // when those attempts ended; zero if there was none
	Duration           time.Duration // of the last attempt
	Attempts, Failures uint64        // that have ended; a cancelled attempt is neither
}

// A Report is a copy of what decides a probe.
type Report struct {
	// Status is Fail exactly when the probe does not pass. Otherwise it is Warn
	// if one of the checks is Warn or Fail, and else Pass.
	Status Status

	// Checks are the probe's own checks and any other that holds it back, in
	// name order.
	Checks []Result
}

// Result returns the state of the named check, and whether there is one.
func (r *Registry) Result(name string) (Result, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e := r.checks[name]; e != nil {
		return e.result(), true
	}
	return Result{}, false
}

// Report returns a probe's status with its checks.
func (r *Registry) Report(p Probe) Report {
	var s survey
	r.survey(p, &s)
	report := Report{Status: s.status(), Checks: make([]Result, len(s.findings))}
	for i := range s.findings {
		report.Checks[i] = s.findings[i].Result
	}
	return report
}

// Err returns nil exactly when the probe passes. Otherwise it returns a
// *multierror.Error: first [ErrNotStarted], [ErrDraining] and [ErrClosed] where
// they apply, then one error for each check that holds the probe back, in name
// order. [errors.Is] and [errors.As] reach the checkers' own errors.
func (r *Registry) Err(p Probe) error {
	if p = cmp.Or(p, Readiness); Probe(r.verdict.Load())&p == p {
		return nil
	}
	var s survey
	r.survey(p, &s)
	errs := s.obstacles
	for i := range s.findings {
		if f := &s.findings[i]; f.blocks {
			errs = append(errs, f.explain())
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return &multierror.Error{Errors: errs, ErrorFormat: oneLine}
}

func oneLine(errs []error) string {
	texts := make([]string, len(errs))
	for i, err := range errs {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

// A survey is one consistent view of a probe, from which every kind of answer
// is made after the lock has been released.
type survey struct {
	obstacles []error // what holds the probe back, other than checks
	findings  []finding
	starting  bool // readiness is waiting for the startup probe
}

// A finding is a check as one probe sees it.
type finding struct {
	Result
	blocks    bool   // it holds the probe back
	unstarted bool   // it holds startup back
	excluded  bool   // by the request
	flag      string // the variable that would have it enforced, if any
	missing   int    // passes still needed, in an outage that has seen some
}

// add appends a finding. The spare capacity of s.findings is all zero.
func (s *survey) add(e *entry, blocks bool) {
	s.findings = slices.Grow(s.findings, 1)[:len(s.findings)+1]
	f := &s.findings[len(s.findings)-1]
	e.fill(&f.Result)
	f.blocks, f.unstarted = blocks, e.holds&Startup != 0
	if e.heldByFlag {
		f.flag = e.Flag
	}
	if e.state.Streak > 0 {
		f.missing = e.SuccessThreshold - e.state.Streak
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

	r.mu.Lock()
	defer r.mu.Unlock()
	failing := allProbes &^ Probe(r.verdict.Load())
	blocking := p & failing // the unmet conditions that hold p back
	if blocking&Readiness != 0 {
		blocking |= Startup | failing&Liveness
	}
	s.starting = p&Readiness != 0 && failing&Startup != 0 && r.phase.begun
	if blocking&Startup != 0 && !r.phase.begun {
		s.obstacles = append(s.obstacles, ErrNotStarted)
	}
	if blocking&Readiness != 0 && r.phase.draining {
		s.obstacles = append(s.obstacles, ErrDraining)
	}
	if blocking&Startup != 0 && r.phase.closed {
		s.obstacles = append(s.obstacles, ErrClosed)
	}
	s.findings = slices.Grow(s.findings, len(r.checks))
	for _, e := range r.inOrder() {
		if blocks := e.holds&blocking != 0; blocks || e.Probes&p != 0 {
			s.add(e, blocks)
		}
	}
}

// surveyOne fills s with one check, judged as if it were enforced. It reports
// whether the probe has that check.
func (r *Registry) surveyOne(p Probe, name string, s *survey) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.checks[name]
	if e == nil || e.Probes&p == 0 {
		return false
	}
	if p == Readiness && r.phase.closed { // its last result will never be renewed
		s.obstacles = append(s.obstacles, ErrClosed)
	}
	s.add(e, e.unmet()&p != 0)
	return true
}

func (s *survey) status() Status {
	if len(s.obstacles) > 0 {
		return Fail
	}
	status := Pass
	for i := range s.findings {
		switch f := &s.findings[i]; {
		case f.excluded:
		case f.blocks:
			return Fail
		case f.Status == Warn || f.Status == Fail:
			status = Warn
		}
	}
	return status
}
