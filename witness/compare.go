package witness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/health/health"
)

// Evidence is what a replica's real work has shown.
type Evidence struct {
	// Since is when the oldest of that work began. Zero means that nothing can be told.
	Since time.Time

	// Fails says that the work does not clearly succeed.
	Fails bool

	// Leaving says that it fails badly enough to leave for, or that the replica has left.
	Leaving bool
}

func (e Evidence) result() result {
	if e.Since.IsZero() {
		return result{}
	}
	return result{began: e.Since, ok: !e.Fails, everPassed: true, leaving: e.Leaving}
}

// A Comparison sets this replica's real work beside that of its peers. Package
// traffic has one; use that unless your work is no requests.
type Comparison struct{ g *guard }

// Compare returns a comparison that peers know by name. evidence is called whenever
// one of them asks, and must return at once.
func (f *Fleet) Compare(name string, evidence func() Evidence) *Comparison {
	g := f.newGuard(name, compared)
	if g.evidence = evidence; evidence == nil {
		g.mistake = errors.New("witness: Compare needs a function")
	}
	f.offer(g)
	return &Comparison{g}
}

// Validate reports a mistake in the arguments of Compare.
func (c *Comparison) Validate() error { return c.g.Validate() }

// Judge is for each attempt of a checker. failure is nil, or says how the work has
// been failing, and since when. The result is that of [Fleet.Guard], by a stricter rule:
// it wraps [ErrCutOff] only if peers' work has clearly succeeded since then, no more than
// a quarter of the fleet leaves (or only this replica), and no failure has been found
// shared for 30s. Silence proves nothing.
func (c *Comparison) Judge(ctx context.Context, failure error, since time.Time) error {
	g, f := c.g, c.g.fleet
	if g.mistake != nil {
		return g.mistake
	}
	_, check := health.FromContext(ctx)
	if err := f.claim(g, check); err != nil {
		return err
	}
	f.mu.Lock()
	now := time.Now()
	if g.outage != nil && (failure == nil || !g.outage.began.Equal(since)) {
		g.outage, g.sharedAt = nil, g.outage.sharedAt
	}
	if g.outage == nil && failure != nil {
		g.beginOutageLocked(compared, since, now)
	}
	o := g.outage
	g.last.began = now
	f.mu.Unlock()
	if failure == nil {
		return f.survey(ctx, nil)
	}
	return f.verdict(ctx, o, failure)
}

// sharedRest is how long after a shared failure no replica's real work is blamed: such
// a fault does not end everywhere at once.
const sharedRest = 30 * time.Second

// compare is the rule for real work, which strangers can make fail.
func (o *outage) compare(t tally, r round, cfg *Config) finding {
	size, share := t.answered+1, 4
	if r.sampled {
		share = 8 // so that a lucky sample cannot pass the quarter
	}
	ahead := t.ahead
	if o.finding.conclusion == cutOff {
		ahead = t.leftFirst // we keep our place, unless too many took one at once
	}
	tooFewRemain := !atLeast(t.passing+t.passedEarlier+t.noResult, cfg.MinPassing, size+t.silent) && t.unable+t.silent > 0
	votes := fmt.Sprintf("of %d peers, %d clearly work and %d fail", t.answered, t.passing, t.failing)
	switch {
	case t.failing > t.passing && t.failing+1 > size/share:
		return finding{shared, votes}
	case !r.complete:
		return t.undecided()
	case ahead+1 > max(size/share, 1) || tooFewRemain:
		return finding{stillNeeded, fmt.Sprintf("%s; %d cannot take traffic", votes, t.unable+t.silent+ahead)}
	case t.passing == 0 || t.passing < t.passedEarlier+t.noResult || t.passing < 2*t.failing:
		return finding{noEvidence, votes}
	case r.now.Sub(o.sharedAt) < sharedRest:
		return finding{noEvidence, votes + ", but they failed too a moment ago"}
	}
	return finding{cutOff, votes}
}
