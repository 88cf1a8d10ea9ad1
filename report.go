package health

import (
	"cmp"
	"fmt"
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
	track.Untried:     Pending,
	track.Waiting:     Pending,
	track.OnProbation: Pending,
	track.Passing:     Pass,
	track.Degraded:    Warn,
	track.Excused:     Warn,
	track.Tolerated:   Warn,
	track.Failed:      Fail,
	track.Dead:        Fail,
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
	life := &e.life
	state := e.life.State
	res.Name = e.Name
	res.Status = statusOf[state]
	res.Err = life.Err
	res.Reason = e.readExtras().reason
	res.Probes = e.Probes
	res.Mode = e.mode()
	res.Grace = life.Grace
	res.GroupOnly = e.GroupOnly
	res.Since = *e.since
	res.GraceEnds = time.Time{}
	res.LastRun = life.LastRun
	res.LastPass = life.LastPass()
	res.Duration = life.Duration
	res.Attempts = life.Attempts
	res.Failures = life.Failures
	if state.InWindow() && e.mode() != Off {
		res.GraceEnds = now.Wall.Add(life.GraceLeft(now))
	}
}

// Up reports whether what is checked is known to work, if only with a warning. A
// failure that is excused, tolerated by grace or only observed is not up, though it
// fails no probe; nor is a check that is Pending or Off.
func (r Result) Up() bool {
	if r.Mode == Off {
		return false
	}
	degraded := r.Status == Warn && r.GraceEnds.IsZero() && OutcomeOf(r.Err) != OutcomeExcused
	return r.Status == Pass || degraded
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
	p = cmp.Or(p, Readiness)
	if p&^allProbes == 0 && r.passes(p) {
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
