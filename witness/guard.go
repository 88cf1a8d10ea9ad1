package witness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/usercode"
	"github.com/health/health/internal/validate"
)

// A guard is the checker round one dependency.
type guard struct {
	fleet   *Fleet
	name    string
	inner   innerChecker
	mistake error

	// The fleet's lock guards these.
	last   result
	outage *outage       // nil while the inner check passes
	beat   time.Duration // the longest time between two results; peers are taken to have the same
}

// A result is an inner checker's latest.
type result struct {
	began          time.Time // zero if there is none
	ok, everPassed bool
}

// defaultBeat is that of a check with the default Interval and Timeout.
const defaultBeat = 8 * time.Second

var (
	errNoEvidence = errors.New("no evidence yet of whose fault")
	errNeeded     = errors.New("staying, since too few peers could take the traffic")
)

func newGuard(f *Fleet, name string, inner health.Checker) *guard {
	g := &guard{fleet: f, name: name, inner: innerChecker{inner, make(chan struct{}, max(f.cfg.MaxCalls, 1))}, beat: defaultBeat}
	if validate.IsNil(inner) {
		g.mistake = errors.New("witness: the inner checker is nil")
	}
	return g
}

// Validate reports every mistake in the guard and the inner checker.
func (g *guard) Validate() error { return errors.Join(g.mistake, validate.Of(g.inner.Checker)) }

// Check runs the inner checker, and on a failure works out whose fault it is.
func (g *guard) Check(ctx context.Context) error {
	if g.mistake != nil {
		return g.mistake
	}
	began := time.Now()
	err := g.inner.check(ctx)
	if abandoned := usercode.Ended(ctx); abandoned != nil {
		return abandoned // says nothing about the dependency
	}
	ok := err == nil || health.IsDegraded(err)
	o := g.record(ctx, began, ok)
	switch {
	case ok:
		if trouble := g.fleet.survey(ctx); trouble != nil {
			return health.Degraded(errors.Join(err, trouble))
		}
		return err
	case o == nil || health.IsNoGrace(err):
		return err
	}

	found := g.fleet.investigate(ctx, o)
	switch found.kind {
	case ours:
		return fmt.Errorf("%w: %s: %w", ErrCutOff, found.why, err)
	case shared:
		return health.Degraded(fmt.Errorf("%w: %s: %w", ErrSharedOutage, found.why, err))
	case needed:
		return health.Degraded(fmt.Errorf("%w: %s: %w", errNeeded, found.why, err))
	default:
		return health.Degraded(fmt.Errorf("%w: %s: %w", errNoEvidence, found.why, err))
	}
}

// record keeps a result for the handler. It returns the outage that the result
// is part of, which is nil before the first pass.
func (g *guard) record(ctx context.Context, began time.Time, ok bool) *outage {
	reg, check := health.FromContext(ctx)
	f, now := g.fleet, time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	if reg != nil {
		const longest = 365 * 24 * time.Hour // so that nothing overflows
		g.beat = min(max(check.Interval, check.RetryInterval), longest) + min(check.Timeout, longest)
		if f.single {
			f.reg = reg
		}
	}
	if ok {
		g.outage = nil
	} else if g.outage == nil && g.last.everPassed {
		if len(f.troubledLocked(now)) == 0 {
			f.pace.restart(now)
		}
		g.outage = &outage{began: now, finding: finding{why: "peers not asked yet"}}
	}
	g.last = result{began: began, ok: ok, everPassed: ok || g.last.everPassed}
	return g.outage
}

// runsLocked reports whether the guard has a recent result. One that is paused,
// switched off or unregistered soon has none.
func (g *guard) runsLocked(now time.Time) bool {
	return !g.last.began.IsZero() && now.Sub(g.last.began) <= g.shelfLifeLocked()
}

// shelfLifeLocked returns how long a result counts, ours or a peer's. It is
// generous, because a failure that is wrongly dropped makes us leave.
func (g *guard) shelfLifeLocked() time.Duration { return max(2*time.Minute, 3*g.beat) }
