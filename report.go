package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/track"
)

// A Status is the standing of a check or a probe.
type Status uint8

// The statuses.
const (
	Pending Status = iota // no result counts yet
	Pass
	Warn // degraded, or failing but excused or inside the grace window
	Fail
)

var statusOf = [...]Status{
	track.Untried: Pending, track.Waiting: Pending, track.OnProbation: Pending,
	track.Passing:  Pass,
	track.Degraded: Warn, track.Excused: Warn, track.Tolerated: Warn,
	track.Failed: Fail, track.Dead: Fail,
}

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
	Err    error  // the latest failure of the present outage, or the warning; else nil
	Reason string // of Err, if it has one: see [WithReason]

	Probes    Probe
	Mode      Mode          // as in force, after the flag and the variables
	Grace     time.Duration // likewise
	GroupOnly bool

	Since time.Time // when Status began

	// GraceEnds is the end of the open grace window, and zero outside one. It
	// lies in the past while the attempts that decide the outage are made.
	GraceEnds time.Time

	// An excused failure is one of the Failures, and no LastPass.
	LastRun, LastPass  time.Time     // when those attempts ended; zero if there was none
	Duration           time.Duration // of the last attempt
	Attempts, Failures uint64        // that have ended; a cancelled attempt is neither
}

// result writes in place, since copying a Result is most of a survey's cost.
func (e *entry) result(res *Result, now counted.Moment) {
	life, state := &e.life, e.life.State
	res.Name, res.Status, res.Err, res.Reason = e.Name, statusOf[state], life.Err, e.reason
	res.Probes, res.Mode, res.Grace, res.GroupOnly = e.Probes, e.mode(), life.Grace, e.GroupOnly
	res.Since, res.GraceEnds, res.LastRun, res.LastPass = e.since, time.Time{}, life.LastRun, life.LastPass
	res.Duration, res.Attempts, res.Failures = life.Duration, life.Attempts, life.Failures
	if state.InWindow() && e.mode() != Off {
		res.GraceEnds = now.Wall.Add(life.GraceLeft(now))
	}
}

// Up reports whether what is checked is known to work, if only with a warning. A
// failure that is excused, tolerated by grace or only observed is not up, though it
// fails no probe; nor is a check that is Pending or Off.
func (r Result) Up() bool {
	return r.Mode != Off && (r.Status == Pass || r.Status == Warn && r.GraceEnds.IsZero() && OutcomeOf(r.Err) != OutcomeExcused)
}

// GraceLeft returns how much more failure would be tolerated now: all of Grace
// while the check passes, less and less in a window, and none once it has failed.
func (r Result) GraceLeft() time.Duration {
	switch {
	case !r.GraceEnds.IsZero():
		return max(time.Until(r.GraceEnds), 0)
	case r.Status == Pass || r.Status == Warn:
		return r.Grace
	default:
		return 0
	}
}

// A Report is a copy of what decides a probe.
type Report struct {
	// Status is Fail exactly when the probe does not pass. Otherwise it is Warn
	// if one of the checks that run is Warn or Fail, and else Pass.
	Status Status

	// Checks are the probe's own checks and any other that holds it back, in
	// name order.
	Checks []Result
}

// Result returns the state of the named check, and whether there is one.
func (r *Registry) Result(name string) (res Result, found bool) {
	r.locked(func(now counted.Moment) {
		if e := r.checks[name]; e != nil {
			found = true
			e.result(&res, now)
		}
	})
	return res, found
}

// Report returns a probe's status with its checks.
func (r *Registry) Report(p Probe) Report {
	var s survey
	r.survey(p, &s)
	return s.report()
}

func (s *survey) report() Report {
	report := Report{Status: s.status(), Checks: make([]Result, len(s.findings))}
	for i := range s.findings {
		report.Checks[i] = s.findings[i].Result
	}
	return report
}

// Err returns nil exactly when the probe passes. Otherwise it returns a
// *multierror.Error: first [ErrNotStarted], [ErrMaintenance], [ErrDraining] and
// [ErrClosed] where they apply, and an error for a shutdown that is overdue;
// then one error for each check that holds the probe back, in name
// order. [errors.Is] and [errors.As] reach the checkers' own errors.
func (r *Registry) Err(p Probe) error {
	if p = cmp.Or(p, Readiness); p&^allProbes == 0 && r.passes(p) {
		return nil
	}
	var s survey
	r.survey(p, &s)
	return s.err()
}

func (s *survey) err() error {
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

// A Transition is one change of a check's status.
type Transition struct {
	Time     time.Time
	From, To Status
	Err      error  // the failure or warning that caused it, or past 8 KiB the start of its text; nil if To is Pass
	Reason   string // of Err
}

// lifeCycle stands for the registry itself where a check's name would. The space
// keeps the two apart.
const lifeCycle = "life cycle"

// History returns a copy of the last 16 transitions of the named check, oldest
// first. It is empty if there is no such check. The name "life cycle" gives those
// of the registry itself, which fails in maintenance and from Drain on.
func (r *Registry) History(name string) (all []Transition) {
	r.locked(func(counted.Moment) {
		if e := r.checks[name]; e != nil {
			all = e.history.list()
		} else if name == lifeCycle {
			all = r.phase.history.list()
		}
	})
	return all
}

const maxHistory = 16

// A history holds the latest transitions, oldest first.
type history []*Transition

func (h *history) add(t *Transition) {
	*h = append(slices.Delete(*h, 0, max(len(*h)+1-maxHistory, 0)), t)
}

func (h history) list() (all []Transition) {
	for _, t := range h {
		all = append(all, *t)
	}
	return all
}

// A survey is one consistent view of a probe, from which every kind of answer
// is made after the lock has been released.
type survey struct {
	obstacles   []error // what holds the probe back, other than checks
	findings    []finding
	history     []Transition // of the life cycle
	withHistory bool         // set beforehand
	starting    bool         // readiness is waiting for the startup probe
}

// A finding is a check as one probe sees it.
type finding struct {
	Result
	blocks    bool   // it holds the probe back
	unstarted bool   // it holds startup back
	gone      bool   // a group names it, and it is not registered
	excluded  bool   // by the request
	flag      string // the variable that would have it enforced, if any
	view      track.View
	history   []Transition
	missing   int // passes still needed, in an outage that has seen some
}

// add appends a finding. The spare capacity of s.findings is all zero.
func (s *survey) add(e *entry, blocks bool, now counted.Moment) {
	s.findings = slices.Grow(s.findings, 1)[:len(s.findings)+1]
	f := &s.findings[len(s.findings)-1]
	e.result(&f.Result, now)
	f.blocks, f.unstarted = blocks, e.holds&Startup != 0
	f.view, f.flag = e.life.View, e.holdingFlag()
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
		blocking := r.obstaclesLocked(p, p&^Probe(r.verdict()), s)
		s.findings = slices.Grow(s.findings, len(r.checks))
		for _, e := range r.inOrderLocked() {
			if blocks := e.holds&blocking != 0; blocks || e.Probes&p != 0 {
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
		if blocking |= notDead; r.phase.judgesLiveness() {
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
		if found = e != nil && e.Probes&p != 0; !found {
			return
		}
		if p == Readiness && r.phase.closed { // its last result will never be renewed
			s.obstacles = append(s.obstacles, ErrClosed)
		}
		view := e.life.View
		if e.mode() == Off { // whatever it last said, it is as if it had never run
			view = track.View{Owed: true}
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
		case f.blocks:
			return Fail
		case f.Status == Warn || f.Status == Fail:
			status = Warn
		}
	}
	return status
}
