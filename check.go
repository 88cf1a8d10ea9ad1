package health

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/usercode"
	"github.com/health/health/internal/validate"
)

// A Check is a [Checker] with the rules for running it and judging its results.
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
	// is Fail. Zero means the lesser of Interval and 1s, and before the first
	// pass sooner still: a tenth of the time waited so far, but at least 10ms.
	// Set it if failed attempts do harm, as a wrong password that locks an account.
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
	if p == 0 || p&Readiness != 0 {
		names = append(names, "readiness")
	}
	if p&Liveness != 0 {
		names = append(names, "liveness")
	}
	if p&Startup != 0 {
		names = append(names, "startup")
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
	return [...]string{"enforce", "observe", "off"}[m]
}

const nameRule = "must be 1 to 128 letters, digits, '-', '_' or '.', and not a lone . or .."

func (c Check) withDefaults() Check {
	c.Probes = cmp.Or(c.Probes, Readiness)
	c.Interval = cmp.Or(c.Interval, 5*time.Second)
	c.Timeout = cmp.Or(c.Timeout, 3*time.Second)
	c.SuccessThreshold = cmp.Or(c.SuccessThreshold, 1)
	c.MaxCalls = cmp.Or(c.MaxCalls, 1)
	return c
}

type namedDuration struct {
	field string
	value time.Duration
}

func (c Check) durations() [4]namedDuration {
	return [...]namedDuration{{"Grace", c.Grace}, {"Interval", c.Interval}, {"Timeout", c.Timeout}, {"RetryInterval", c.RetryInterval}}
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
		if err := validateChecker(c.Checker); err != nil {
			errs = append(errs, err)
		}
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
	for _, d := range c.durations() {
		if d.value < 0 {
			fail(d.field + " is negative: " + d.value.String())
		}
	}
	if c.SuccessThreshold < 0 {
		fail(fmt.Sprint("SuccessThreshold is negative: ", c.SuccessThreshold))
	}
	if c.MaxCalls < 0 {
		fail(fmt.Sprint("MaxCalls is negative: ", c.MaxCalls))
	}
	return errs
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
	return usercode.Tame(validate.Of(c))
}
