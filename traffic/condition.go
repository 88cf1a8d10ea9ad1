package traffic

import (
	"errors"
	"fmt"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/compare"
)

// This file says how a replica is doing, by its own history alone. That decides what its check shows
// and what it tells its peers. It never decides whether it leaves.

// These are the reasons of the check.
const (
	reasonFailing    = "requests fail"
	reasonRouteFails = "a route fails"
	reasonSlow       = "slow"
	reasonWarming    = "warming up"
	reasonCrowded    = "too many clients"
	reasonFailsHere  = "requests fail only here"
	reasonSlowHere   = "slow only here"
	reasonNoEvidence = "no evidence of whose fault"
)

// A condition is what is wrong with a replica's recent requests. The zero value means nothing.
type condition struct {
	reason string
	text   string
	since  time.Time // The requests that show it began then.
}

// err returns the condition as an excused failure, or nil.
func (c condition) err() error {
	if c.reason == "" {
		return nil
	}
	return health.Excused(health.WithReason(errors.New(c.text), c.reason))
}

// condition returns the worst that is to be said of the recent requests.
func (h *history) condition() condition {
	latest, recent := h.latest(compare.Enough), h.atLeast(recentSpan, historyRequests/2)
	if m := marksIn(recent); m.lost+m.longish == 0 {
		return condition{}
	}
	if c := h.failing(latest, 4); c.reason != "" && marksIn(latest).requests >= compare.Enough {
		return c
	}
	for _, c := range []func() condition{
		func() condition { return h.failing(recent, 10) },
		func() condition { return h.slow(h.since(h.sampled.Add(-usualAfter))) },
		func() condition { return h.slow(recent) },
		func() condition { return h.routeFails(recent) },
	} {
		if found := c(); found.reason != "" {
			return found
		}
	}
	return condition{}
}

// fewestTroubles is how many requests must be in trouble for that to be worth a word.
const fewestTroubles = 3

// failing finds that at least one request in oneIn fails.
func (h *history) failing(windows []window, oneIn int64) condition {
	if marksIn(windows).lost < fewestTroubles {
		return condition{}
	}
	summary := h.summary(windows)
	total := summary.Total()
	if total.Failed < fewestTroubles || total.Failed*oneIn < total.Count() {
		return condition{}
	}
	worst := worstRoute(summary, func(r *compare.Route) int64 { return r.Failed })
	text := fmt.Sprintf("%d of this replica's %d requests in %v failed, most on %s (%s)", total.Failed, total.Count(),
		h.sampled.Sub(windows[0].from).Round(time.Second), printable(worst.Name), printable(worst.FailedWith))
	return condition{reasonFailing, text, windows[0].from}
}

// routeFails finds a route that mostly fails, though it is too small a part of all requests to show otherwise.
func (h *history) routeFails(windows []window) condition {
	const fewest = 5
	if marksIn(windows).lost < fewest {
		return condition{}
	}
	worst := worstRoute(h.summary(windows), func(r *compare.Route) int64 {
		if r.Failed*2 < r.Count() {
			return 0
		}
		return r.Failed
	})
	if worst.Failed < fewest || worst.Failed*2 < worst.Count() {
		return condition{}
	}
	text := fmt.Sprintf("%s: %d of %d requests fail (%s)", printable(worst.Name), worst.Failed, worst.Count(), printable(worst.FailedWith))
	return condition{reasonRouteFails, text, windows[0].from}
}

// slow finds that many clients get no answer, or that many requests take far longer than they used to.
func (h *history) slow(windows []window) condition {
	if m := marksIn(windows); m.lost+m.longish < fewestTroubles {
		return condition{}
	}
	summary := h.summary(windows)
	total := summary.Total()
	if unanswered := h.unanswered(total); unanswered >= fewestTroubles && unanswered*10 >= total.Count() {
		worst := worstRoute(summary, func(r *compare.Route) int64 { return r.GaveUp + r.Waiting })
		text := fmt.Sprintf("%d of this replica's %d requests in %v got no answer in time, most on %s", unanswered, total.Count(),
			h.sampled.Sub(windows[0].from).Round(time.Second), printable(worst.Name))
		return condition{reasonSlow, text, windows[0].from}
	}
	beside := compare.Compare(summary, h.usual, compare.Rules{SlowFactor: 3, SlowMargin: mightBeSlow})
	if beside.Verdict == compare.Worse && beside.Kind == compare.ByTime {
		return condition{reasonSlow, beside.Describe("other times"), windows[0].from}
	}
	return condition{}
}

// unanswered counts the clients that gave up, and those that still wait, unless such waits are
// answered in the end, as long polls are.
func (h *history) unanswered(total compare.Route) int64 {
	if total.Waiting == 0 {
		return total.GaveUp
	}
	past := h.summarize(h.windows, func(t *tally) bool { return t.running == nil }).Total()
	past.Add(h.usual.Total())
	if past.AtLeast(h.hangAfter*3/4)*4 >= total.Waiting {
		return total.GaveUp
	}
	return total.GaveUp + total.Waiting
}

// isStrained reports whether the replica has lately been somewhat slower than usual. An overload is
// never even, so this is how its peers learn that theirs is no fault of their own.
func (h *history) isStrained() bool {
	windows := h.atLeast(usualAfter, compare.Enough)
	if len(windows) == 0 {
		return false
	}
	// A replica that sheds load fails some requests quickly. That must not hide how long the others take.
	rules := compare.Rules{SlowFactor: 2, SlowMargin: 20 * time.Millisecond}
	return compare.Compare(h.summary(windows).WithoutFailures(), h.usual.WithoutFailures(), rules).Verdict == compare.Worse
}

// worstRoute returns an empty route if none has any badness.
func worstRoute(s compare.Summary, badness func(*compare.Route) int64) *compare.Route {
	worst := new(compare.Route)
	for i := range s.Routes {
		if r := &s.Routes[i]; badness(r) > badness(worst) {
			worst = r
		}
	}
	return worst
}

// printable makes a route's name or a code fit for the log.
func printable(name string) string { return checkkit.Line(name, compare.MaxName) }
