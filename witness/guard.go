package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// A guard is the checker round one dependency.
type guard struct {
	fleet   *Fleet
	name    string
	role    role
	inner   health.Checker // It is nil in a comparison,
	work    Work           // which has this instead.
	calls   checkkit.Calls
	mistake error

	// The fleet's lock protects the rest.
	check     string // This is the name under which it last ran.
	readiness bool   // That check is on Readiness.
	groupOnly bool   // That check is GroupOnly.
	last      result
	outage    *outage // It is nil while the inner check passes.

	// period is the longest time between two results. Peers are taken to have the same.
	period time.Duration
}

// A result is an inner checker's latest.
type result struct {
	began      time.Time // It is zero if there is no result.
	ok         bool
	everPassed bool
	leaving    bool // See Evidence.
}

// defaultPeriod is that of a check with the default Interval and Timeout.
const defaultPeriod = 8 * time.Second

var errNoEvidence = health.WithReason(errors.New("no evidence yet of whose fault"), "no evidence of whose fault")

// Validate reports every mistake in the guard and the inner checker.
func (g *guard) Validate() error {
	return errors.Join(cmp.Or(g.mistake, g.fits(g.fleet.registered())), checkkit.Validate(g.inner))
}

// Check runs the inner checker, and on a failure works out whose fault it is.
func (g *guard) Check(ctx context.Context) error {
	if g.mistake != nil {
		return g.mistake
	}
	_, check := health.FromContext(ctx)
	if err := g.fleet.claim(g, check); err != nil {
		return err
	}

	o, err := g.heldFailure(check.Name)
	if o == nil {
		began := time.Now()
		err = g.callInner(ctx, max(check.MaxCalls, 1))
		if abandoned := checkkit.Ended(ctx); abandoned != nil {
			return abandoned // This says nothing about the dependency.
		}
		o = g.record(check, began, err)
	}

	outcome := health.OutcomeOf(err)
	if outcome.Works() {
		return g.fleet.survey(ctx, err)
	}
	if o == nil || outcome != health.OutcomeFailed {
		return err
	}
	// The registry must go on calling, so that peers are asked. heldFailure spares the dependency.
	return g.fleet.verdict(ctx, o, health.RetryAfter(err, 0))
}

// verdict returns a failure with the finding of whose it is.
func (f *Fleet) verdict(ctx context.Context, o *outage, failure error) error {
	found, crash := f.investigate(ctx, o)
	explained := func(whose error) error { return fmt.Errorf("%w: %s: %w", whose, found.why, failure) }
	switch {
	case crash != nil:
		return fmt.Errorf("witness: asking a peer: %w; after: %w", crash, failure)
	case found.conclusion == shared:
		f.consumerHint.Do(f.hintAtConsumers)
		return health.Excused(explained(ErrSharedOutage))
	case o.role == newcomer:
		return failure
	case found.conclusion.leaves():
		return explained(ErrCutOff)
	case found.conclusion == stillNeeded:
		return health.Excused(explained(ErrStillNeeded))
	default:
		return health.Excused(explained(errNoEvidence))
	}
}

func (f *Fleet) hintAtConsumers() {
	f.log.Add(slog.LevelInfo, "health witness: the replica stays ready in a shared outage, "+
		"so a consumer that is not run by service.Consume must pause by Result.Up", nil)
}

// heldFailure returns the outage and its last failure, if that has asked not to be repeated
// yet. Otherwise it returns nil. As in a registry, only a fresh result may end a grace window.
func (g *guard) heldFailure(check string) (*outage, error) {
	res, _ := g.fleet.reg.Result(check)
	if windowIsEnding := !res.GraceEnds.IsZero() && res.GraceLeft() == 0; windowIsEnding {
		return nil, nil
	}
	g.fleet.mu.Lock()
	defer g.fleet.mu.Unlock()
	if o := g.outage; o != nil && time.Now().Before(o.heldUntil) {
		return o, o.cause
	}
	return nil, nil
}

// callInner runs the inner checker so that, whatever that does, there is time left
// to ask the peers.
func (g *guard) callInner(ctx context.Context, maxCalls int) error {
	left := checkkit.TimeLeft(ctx)
	limit := left - min(left/3, maxAskTime)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := g.calls.Do(ctx, maxCalls, g.inner.Check)
	if err == checkkit.ErrLate { //nolint:errorlint // The checker's own error may wrap it.
		return fmt.Errorf("%w after %v", health.ErrTimeout, limit.Round(10*time.Millisecond))
	}
	return err
}

// record keeps a result for the peers. check is empty outside a registry. It returns the
// outage that the result is part of, which is nil before the first pass unless the guard
// is stateless.
func (g *guard) record(check health.Check, began time.Time, err error) *outage {
	outcome, retryAfter := health.OutcomeOf(err), health.RetryAfterOf(err)
	refused := health.ReasonOf(err) == "credentials refused"
	now := time.Now()
	g.fleet.mu.Lock()
	defer g.fleet.mu.Unlock()

	g.doubtOldFindingLocked(check, began, now)
	g.notePeriodLocked(check, retryAfter)
	switch {
	case !outcome.Fails():
		g.outage = nil
	case g.outage != nil: // The outage goes on.
	case g.last.everPassed:
		g.beginOutageLocked(g.role, now)
	case g.role == stateless:
		g.beginOutageLocked(newcomer, now)
	}
	if o := g.outage; o != nil {
		o.cause = err
		o.refused = refused
		o.heldUntil = now
		if outcome == health.OutcomeFailed {
			o.heldUntil = now.Add(retryAfter)
		}
	}
	g.last = result{began: began, ok: outcome.Works(), everPassed: outcome.Works() || g.last.everPassed}
	return g.outage
}

func (g *guard) notePeriodLocked(check health.Check, retryAfter time.Duration) {
	const longest = 365 * 24 * time.Hour // This keeps the sum from overflowing.
	if check.Name != "" {
		g.period = min(max(check.Interval, check.RetryInterval, retryAfter), longest) + min(check.Timeout, longest)
	}
}

// doubtOldFindingLocked weakens a finding that a gap in the attempts has made unsafe.
func (g *guard) doubtOldFindingLocked(check health.Check, attemptBegan, now time.Time) {
	if !g.runsLocked(attemptBegan) {
		g.outage = nil // What was found before a long pause says nothing of now.
	}
	o := g.outage
	if o == nil || o.finding.conclusion != cutOff && o.finding.conclusion != longCutOff {
		return
	}
	// While the check held nothing back, others may have taken its place in the budget.
	if check.Mode != health.Enforce || attemptBegan.Sub(g.last.began) > 2*g.period {
		o.finding.conclusion = cutOff
		o.concludedAt = now
	}
}

func (g *guard) beginOutageLocked(r role, now time.Time) {
	if len(g.fleet.troubledLocked(now)) == 0 {
		g.fleet.pace.restart(now)
	}
	g.outage = &outage{role: r, began: now, finding: finding{why: "peers not asked yet"}}
}

// runsLocked reports whether the guard has a recent result. One that is paused,
// switched off or unregistered soon has none.
func (g *guard) runsLocked(now time.Time) bool {
	return !g.last.began.IsZero() && now.Sub(g.last.began) <= g.shelfLifeLocked()
}

// shelfLifeLocked returns how long a result counts, ours or a peer's. It is
// generous, because a failure that is wrongly dropped makes us leave.
func (g *guard) shelfLifeLocked() time.Duration { return max(2*time.Minute, 3*g.period) }
