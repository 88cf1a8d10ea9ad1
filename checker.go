package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/validate"
	"github.com/health/health/internal/vars"
)

// A Checker tests one thing that a service needs.
//
// Check returns nil for a pass. ctx ends at its deadline, or sooner if nobody waits
// for the result any more. Check should return soon after; if it does not, the
// attempt is over all the same, and its result is dropped. A panic is a failed attempt.
// If the deadline came only because the process did not run, the attempt is made again.
//
// Package checkkit has tools for the harder kinds of checker.
//
// A registered check has one call running at most, unless its MaxCalls allows
// more; but a Checker that is registered twice must be safe for concurrent use.
//
// A Checker that can tell that it is misconfigured should also have a method
//
//	Validate() error
//
// which [Registry.Register] calls. One that wraps another passes the call on.
type Checker interface {
	Check(ctx context.Context) error
}

// CheckerFunc makes a [Checker] of a function.
type CheckerFunc func(ctx context.Context) error

// Check calls f.
func (f CheckerFunc) Check(ctx context.Context) error { return f(ctx) }

// The registry's own errors. Test for them with [errors.Is].
var (
	ErrPending     = errors.New("has not passed yet")      // a check has no result that counts
	ErrTimeout     = outcome.ErrTimeout                    // an attempt outlasted its Timeout
	ErrPanic       = outcome.ErrPanic                      // a checker panicked, or called runtime.Goexit
	ErrNotStarted  = errors.New("registry not started")    // Start has not been called
	ErrDraining    = errors.New("registry draining")       // Drain has been called
	ErrMaintenance = errors.New("registry in maintenance") // see Registry.Override
	ErrClosed      = errors.New("registry closed")         // Close has been called
)

// FromContext returns the registry that is calling a checker with ctx, and the
// check as it is in force. The registry is nil if ctx comes from none.
func FromContext(ctx context.Context) (reg *Registry, check Check) {
	c := callOf(ctx)
	if c == nil {
		return nil, check
	}
	var p track.Policy
	c.entry.reg.locked(func(counted.Moment) { p = c.entry.life.Policy })
	check = c.entry.Check
	check.Mode = Mode(p.Mode)
	check.Grace = p.Grace
	check.Interval = p.Interval
	check.Timeout = p.Timeout
	check.RetryInterval = p.RetryInterval
	check.SuccessThreshold = p.SuccessThreshold
	check.MaxCalls = p.MaxCalls
	return c.entry.reg, check
}

// A Check is a [Checker] with the rules for running it and judging its results.
// A duration that is not zero must be at least a millisecond.
type Check struct {
	// Name is unique in a registry: up to 128 ASCII letters, digits, '-', '_'
	// and '.'. It appears in responses, logs, metrics and variable names.
	Name string

	// Checker may be nil, or misconfigured, while the check is Off.
	Checker Checker

	// Probes are the probes that the check can hold back. Zero means Readiness.
	// A check that is only on Startup stops running once it has passed.
	Probes Probe

	// Mode says whether the check counts. Zero means Enforce.
	Mode Mode

	// GroupOnly makes the check hold back the groups that name it, and never the
	// registry's own readiness. Probes must then be Readiness alone.
	GroupOnly bool

	// Flag is the full name of a boolean environment variable. Until it is set
	// to true, Enforce acts as Observe. Empty means that there is no flag.
	Flag string

	// Grace is how long an outage is tolerated, counted from the first failure
	// seen. A shorter outage never fails the check; one that lasts fails it
	// within Interval + Grace + 2*Timeout of the last pass. Only a check that
	// has passed before, or is on Liveness, gets it. Zero means none.
	Grace time.Duration

	// Interval is the pause between attempts while the check passes or warns; see
	// RetryInterval for the rest. Zero means 5s. Jitter shortens each pause by up to
	// a tenth.
	Interval time.Duration

	// Timeout limits one attempt, even if the checker ignores its context. Time in
	// which the process did not run is not counted. Zero means 3s, however long
	// Interval is.
	Timeout time.Duration

	// RetryInterval replaces Interval before the first pass and while the check
	// is Fail. Zero means a tenth of the time so far: from 10ms before the first
	// pass and from 1s after it, up to 1s or a fifth of Interval, whichever is more;
	// and never above Interval. An error can ask for longer, with [RetryAfter].
	RetryInterval time.Duration

	// SuccessThreshold is how many passes in a row end an outage. The first pass
	// ever needs no more than itself. After a Fail they come at the pace of
	// RetryInterval, so by default 3 prove only 2s of health. Zero means 1.
	SuccessThreshold int

	// MaxCalls is how many calls may be in the checker at once. Raise it for a
	// driver that ignores its context, and can be stuck on one dead connection
	// while new ones work; the checker must then be safe for concurrent use. Each
	// stuck call keeps its goroutine. Zero means 1.
	MaxCalls int
}

// A Probe is a set of the questions that a registry answers. Zero means
// Readiness; several bits mean all of them.
type Probe uint8

// The probes.
const (
	Readiness Probe = 1 << iota // may this replica get traffic?
	Liveness                    // may it go on without a restart?
	Startup                     // has it finished starting?

	allProbes = Readiness | Liveness | Startup
)

// String returns the probes' names in lower case, joined by '|'.
func (p Probe) String() string {
	if p&^allProbes != 0 {
		return fmt.Sprintf("Probe(%d)", uint8(p))
	}
	var names []string
	for i, name := range []string{"readiness", "liveness", "startup"} {
		if cmp.Or(p, Readiness)&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

// A Mode says whether a check runs, and whether its results count.
type Mode uint8

// The modes.
const (
	Enforce Mode = iota // runs, and can fail its probes
	Observe             // runs and reports, but never fails a probe
	Off                 // never runs
)

// String returns "enforce", "observe" or "off".
func (m Mode) String() string {
	if m > Off {
		return fmt.Sprintf("Mode(%d)", uint8(m))
	}
	return vars.Modes[m]
}

const nameRule = "must be 1 to 128 letters, digits, '-', '_' or '.', and not a lone . or .."

// policy returns what the check's life goes by, with the defaults filled in.
func (c *Check) policy() track.Policy {
	_, isGate := c.Checker.(*Gate)
	return track.Policy{
		Mode:             uint8(c.Mode),
		Gate:             isGate,
		Grace:            c.Grace,
		RetryInterval:    c.RetryInterval,
		Interval:         cmp.Or(c.Interval, 5*time.Second),
		Timeout:          cmp.Or(c.Timeout, 3*time.Second),
		SuccessThreshold: cmp.Or(c.SuccessThreshold, 1),
		MaxCalls:         cmp.Or(c.MaxCalls, 1),
		Readiness:        c.Probes&Readiness != 0,
		Liveness:         c.Probes&Liveness != 0,
		Startup:          c.Probes&Startup != 0,
	}
}

// problems lists what is wrong with the check as written. The checker of one
// that is not to run may be anything, so that a dependency that is absent can be
// switched off. It runs user code.
func (c Check) problems(inForce Mode) []error {
	var errs []error
	fail := func(text string) { errs = append(errs, errors.New(text)) }
	if !validate.Name(c.Name) {
		fail("Name " + nameRule)
	}
	if inForce != Off {
		errs = append(errs, validateChecker(c.Checker))
	}
	if c.Probes&^allProbes != 0 {
		fail("Probes is unknown: " + c.Probes.String() + "; combine Readiness, Liveness and Startup")
	}
	if c.GroupOnly && c.Probes&^Readiness != 0 {
		fail("GroupOnly is for Readiness alone, but Probes is " + c.Probes.String())
	}
	if c.Mode > Off {
		fail("Mode is unknown: " + c.Mode.String() + "; use Enforce, Observe or Off")
	}
	if c.Flag != "" && !validate.Name(c.Flag) {
		fail("Flag " + safetext.Quote(c.Flag) + " is not the name of a variable")
	}
	errs = append(errs,
		validate.Duration("Grace", c.Grace),
		validate.Duration("Interval", c.Interval),
		validate.Duration("Timeout", c.Timeout),
		validate.Duration("RetryInterval", c.RetryInterval),
	)
	if c.SuccessThreshold < 0 {
		fail(fmt.Sprint("SuccessThreshold is negative: ", c.SuccessThreshold))
	}
	if c.MaxCalls < 0 {
		fail(fmt.Sprint("MaxCalls is negative: ", c.MaxCalls))
	}
	return slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

func validateChecker(c Checker) (err error) {
	if validate.IsNil(c) {
		return errors.New("Checker is nil")
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w in Validate: %v", ErrPanic, p)
		}
	}()
	return outcome.Of(validate.Of(c)).Err
}
