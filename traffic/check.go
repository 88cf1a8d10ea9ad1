package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/witness"
)

// This file decides when a replica leaves, and when it comes back. It leaves if its requests
// fail before, while and after those of its peers work. No fault that all share can look
// like that, however it begins or ends.

const (
	shortestFault = 2 * time.Second
	confirming    = 10 // outcomes after the peers' word

	firstRest   = 30 * time.Second
	longestRest = 5 * time.Minute
	doubtLimit  = 6 * time.Second  // for which a rest outlasts the peers' word
	lastAsk     = 10 * time.Second // before a rest ends, so that the next trial has its share of requests

	lookAgain = 250 * time.Millisecond // within an attempt, while a trial is open
	askTime   = 500 * time.Millisecond // that must be left for it
)

// A trial compares this replica with its peers, through one lens.
type trial struct {
	peers   *witness.Comparison // nil without a fleet
	since   time.Time           // of the failure that is on trial
	accused time.Time           // when the peers first said that it is ours; or zero
}

// A rest is a time out of service.
type rest struct {
	length    time.Duration // of the latest; zero once that is forgiven
	until     time.Time
	confirmed time.Time // by the peers
	lens      lens
	failure   error // ours
	verdict   error // with the peers' word; nil while we serve
}

// Check fails while the replica rests. Any other failure of its requests is excused.
func (c *Checker) Check(ctx context.Context) error {
	reg, check := health.FromContext(ctx)
	c.keepSampling(reg, check)
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.rest.verdict != nil && c.restGoesOn(ctx, reg) {
		return c.rest.err()
	}
	for {
		open, err := c.judge(ctx, check.Grace)
		if !open || reg == nil || checkkit.TimeLeft(ctx) < lookAgain+askTime {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(lookAgain):
		}
	}
}

// A view is the history through one lens, at one moment.
type view struct {
	since              time.Time
	failing, confirmed window // since then, and since the accusation
	trouble            error  // nil if requests clearly work
	works, onlySlow    bool
}

func (c *Checker) view(l lens) view {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampleLocked(time.Now())
	h, since := &c.history, c.failing[l]
	v := view{since: since, failing: h.since(since), confirmed: h.since(c.trials[l].accused), onlySlow: l == byHangsToo && h.onlySlow()}
	if w, is := h.troubled(l); is {
		v.trouble = l.describe(w)
	} else {
		v.works = l.has(w, enough)
	}
	return v
}

// judge moves both trials on. open says that one may soon be decided.
func (c *Checker) judge(ctx context.Context, grace time.Duration) (open bool, err error) {
	var warning, trouble error
	for l := range lenses {
		t, v := &c.trials[l], c.view(l)
		if trouble == nil && v.trouble != nil && !v.onlySlow {
			trouble = health.Excused(health.WithReason(v.trouble, "requests fail"))
		}
		if l == byHangsToo && v.works && time.Since(c.rest.until) > longestRest {
			c.rest.length = 0
		}
		if t.peers == nil {
			continue
		}
		var failure error
		if err == nil && !v.since.IsZero() && l.has(v.failing, enough) && time.Since(v.since) >= shortestFault {
			failure = l.describe(v.failing)
		}
		word := t.peers.Judge(ctx, failure, v.since)
		ours := errors.Is(word, witness.ErrCutOff)
		if !ours || !t.since.Equal(v.since) {
			t.since, t.accused = v.since, time.Time{}
		}
		switch {
		case word != nil && !ours && !health.IsDegraded(word):
			return false, word // the fleet is at fault
		case failure == nil:
			warning = word
		case !ours:
			open = !errors.Is(word, witness.ErrSharedOutage)
			if !v.onlySlow {
				err = word
			}
		case !t.accused.IsZero() && l.has(v.confirmed, confirming) && l.fails(v.confirmed, 2):
			c.leave(l, failure, word, grace)
			return false, c.rest.err()
		default:
			if t.accused.IsZero() || l.has(v.confirmed, confirming) {
				t.accused = time.Now()
			}
			c.blame(time.Now().Add(firstRest))
			open, err = true, health.Excused(health.WithReason(fmt.Errorf("about to leave: %w", word), "requests fail"))
		}
	}
	return open, cmp.Or(err, trouble, warning)
}

func (c *Checker) blame(until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.blamedUntil = until
}

func (c *Checker) leave(l lens, failure, verdict error, grace time.Duration) {
	now, length := time.Now(), min(max(2*c.rest.length, firstRest), longestRest)
	c.rest = rest{length: length, until: now.Add(grace).Add(length), confirmed: now, lens: l, failure: failure, verdict: verdict}
	c.blame(c.rest.until)
}

// restGoesOn ends the rest, unless it has both time and evidence left.
func (c *Checker) restGoesOn(ctx context.Context, reg *health.Registry) bool {
	r, t := &c.rest, &c.trials[c.rest.lens]
	if time.Until(r.until) < lastAsk {
		r.confirmed = time.Now()
	} else if word := t.peers.Judge(ctx, r.failure, t.since); errors.Is(word, witness.ErrCutOff) {
		r.confirmed, r.verdict = time.Now(), word
	}
	// What still reaches a replica that is out is not its usual traffic, and proves nothing.
	cured := reg != nil && reg.IsReady() && c.view(byHangsToo).works
	if time.Now().Before(r.until) && time.Since(r.confirmed) < doubtLimit && !cured {
		return true
	}
	r.verdict, r.until = nil, time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.history.windows, c.failing, c.blamedUntil = nil, [lenses]time.Time{}, time.Time{}
	return false
}

func (r *rest) err() error {
	return health.WithReason(fmt.Errorf("%w; it tries again after %v", r.verdict, r.length), "requests fail only here")
}
