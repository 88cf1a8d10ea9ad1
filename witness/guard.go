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
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/validate"
)

// A guard is the checker round one dependency.
type guard struct {
	fleet    *Fleet
	name     string
	stake    stake
	inner    health.Checker  // nil in a comparison,
	evidence func() Evidence // which has this instead
	calls    checkkit.Calls
	mistake  error

	// The fleet's lock guards these.
	check                string    // the name under which it last ran
	readiness, groupOnly bool      // of that check
	sharedAt             time.Time // of a comparison's earlier outages
	last                 result
	outage               *outage       // nil while the inner check passes
	beat                 time.Duration // the longest time between two results; peers are taken to have the same
}

// A result is an inner checker's latest.
type result struct {
	began          time.Time // zero if there is none
	ok, everPassed bool
	leaving        bool // see Evidence
}

// defaultBeat is that of a check with the default Interval and Timeout.
const defaultBeat = 8 * time.Second

var (
	errNoEvidence = health.WithReason(errors.New("no evidence yet of whose fault"), "no evidence of whose fault")
	errNeeded     = health.WithReason(errors.New("staying, since too few peers could take the traffic"), "too few peers could take over")
)

// Validate reports every mistake in the guard and the inner checker.
func (g *guard) Validate() error {
	return errors.Join(cmp.Or(g.mistake, g.fits(g.fleet.registered())), validate.Of(g.inner))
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
	o, got := g.held(check.Name)
	if o == nil {
		began := time.Now()
		got = outcome.Of(g.callInner(ctx, max(check.MaxCalls, 1)))
		if abandoned := checkkit.Ended(ctx); abandoned != nil {
			return abandoned // says nothing about the dependency
		}
		o = g.record(check, began, got)
	}
	switch {
	case got.Outcome.Works():
		return g.fleet.survey(ctx, got.Err)
	case o == nil || got.Outcome != outcome.Failed:
		return got.Err
	}
	return g.fleet.verdict(ctx, o, health.RetryAfter(got.Err, 0)) // held sees to that
}

// verdict returns a failure with the finding of whose it is.
func (f *Fleet) verdict(ctx context.Context, o *outage, failure error) error {
	found, crash := f.investigate(ctx, o)
	switch {
	case crash != nil:
		return fmt.Errorf("witness: asking a peer: %w; after: %w", crash, failure)
	case o.stake == newcomer && found.kind != shared:
		return failure
	case found.kind.leaves():
		return fmt.Errorf("%w: %s: %w", ErrCutOff, found.why, failure)
	}
	if found.kind == shared && o.stake != compared {
		f.hint.Do(func() {
			f.log.Add(slog.LevelInfo, "health witness: the replica stays ready in a shared outage, so a consumer must pause by Result.Up, as service.Loop does", nil)
		})
	}
	whose := map[kind]error{nothing: errNoEvidence, shared: ErrSharedOutage, needed: errNeeded}[found.kind]
	return health.Excused(fmt.Errorf("%w: %s: %w", whose, found.why, failure))
}

// held returns the outage and its last failure, if that has asked not to be repeated
// yet; or else nil. Peers are asked meanwhile all the same. As in a registry, only a
// fresh result may end a grace window.
func (g *guard) held(check string) (*outage, outcome.Reading) {
	res, _ := g.fleet.reg.Result(check)
	g.fleet.mu.Lock()
	defer g.fleet.mu.Unlock()
	deciding := !res.GraceEnds.IsZero() && res.GraceLeft() == 0
	if o := g.outage; o != nil && !deciding && o.cause.Outcome == outcome.Failed && time.Since(g.last.began) < o.cause.RetryAfter {
		return o, o.cause
	}
	return nil, outcome.Reading{}
}

// callInner runs the inner checker so that, whatever that does, there is time left
// to ask the peers.
func (g *guard) callInner(ctx context.Context, maxCalls int) error {
	left := checkkit.TimeLeft(ctx)
	limit := left - min(left/3, maxAskTime)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := g.calls.Do(ctx, maxCalls, g.inner.Check)
	if err == checkkit.ErrLate { //nolint:errorlint // the checker's own error may wrap it
		return fmt.Errorf("%w after %v", health.ErrTimeout, limit.Round(10*time.Millisecond))
	}
	return err
}

// record keeps a result for the handler. check is empty outside a registry. It
// returns the outage that the result is part of, which is nil before the first pass
// unless the guard is stateless.
func (g *guard) record(check health.Check, began time.Time, got outcome.Reading) *outage {
	f, now, ok := g.fleet, time.Now(), got.Outcome.Works()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !g.runsLocked(began) {
		g.outage = nil // what was found before a long pause says nothing of now
	}
	// While the check held nothing back, others may have taken its place in the budget.
	if o := g.outage; o != nil && (o.finding.kind == settled || o.finding.kind == ours) && (check.Mode != health.Enforce || began.Sub(g.last.began) > 2*g.beat) {
		o.finding.kind, o.since = ours, now
	}
	if check.Name != "" {
		const longest = 365 * 24 * time.Hour // so that nothing overflows
		g.beat = min(max(check.Interval, check.RetryInterval, got.RetryAfter), longest) + min(check.Timeout, longest)
	}
	switch {
	case !got.Outcome.Fails():
		g.outage = nil
	case g.outage != nil:
	case g.last.everPassed:
		g.beginLocked(g.stake, now, now)
	case g.stake == stateless:
		g.beginLocked(newcomer, now, now)
	}
	if g.outage != nil {
		g.outage.cause = got
	}
	g.last = result{began: began, ok: ok, everPassed: ok || g.last.everPassed}
	return g.outage
}

func (g *guard) beginLocked(s stake, began, now time.Time) {
	if len(g.fleet.troubledLocked(now)) == 0 {
		g.fleet.pace.restart(now)
	}
	g.outage = &outage{stake: s, began: began, sharedAt: g.sharedAt, finding: finding{why: "peers not asked yet"}}
}

// runsLocked reports whether the guard has a recent result. One that is paused,
// switched off or unregistered soon has none.
func (g *guard) runsLocked(now time.Time) bool {
	return !g.last.began.IsZero() && now.Sub(g.last.began) <= g.shelfLifeLocked()
}

// shelfLifeLocked returns how long a result counts, ours or a peer's. It is
// generous, because a failure that is wrongly dropped makes us leave.
func (g *guard) shelfLifeLocked() time.Duration { return max(2*time.Minute, 3*g.beat) }
