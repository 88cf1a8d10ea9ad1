// Package compare says whether one replica does its work clearly worse than another. It is pure:
// it reads no clock, and keeps no state.
//
// Like is compared with like. Only the routes that both sides serve count, and each is set beside
// its counterpart. A request suffers if it fails, if its client gives up, or if it is far slower
// than that route usually is on the other side.
//
// Whether more requests suffer here is decided by the Cochran-Mantel-Haenszel test, with the routes
// as strata. Its threshold allows about one false alarm in a million comparisons of two replicas
// that are alike, if their requests are independent.
package compare

import (
	"fmt"
	"math"
	"time"

	"github.com/health/health/internal/safetext"
)

const (
	// Enough is the fewest requests that show anything.
	Enough = 20

	// significant is the value of the test's statistic that chance exceeds once in a million times.
	significant = 4.75

	// clearly is how many times as often a route's requests must suffer here.
	clearly = 2.5

	// Leaving is worth a replica's capacity if a fifth of its requests suffer, and is not if a
	// tenth do. The measured share must reach worthLeaving, and be beyond doubt above Noticeable.
	worthLeaving = 1.0 / 6

	// Noticeable is the least share of suffering requests that is worth a closer look.
	Noticeable = 1.0 / 8

	// fewestOnRoute is how many requests the other side must have for a route to count as shared.
	fewestOnRoute = 3
)

// Rules say what counts as suffering.
type Rules struct {
	// A request is slow if it takes SlowFactor times as long as is usual on the other side, and
	// SlowMargin longer.
	SlowFactor int
	SlowMargin time.Duration

	// Refusals says that a refusal counts as a failure.
	Refusals bool
}

// BetweenReplicas returns the rules for two replicas of one version. A far zone or an older node is no fault.
func BetweenReplicas() Rules { return Rules{SlowFactor: 10, SlowMargin: 100 * time.Millisecond} }

// BetweenVersions returns the rules for a new version and an old one. A build that answers 404 to
// what the old one serves is bad, however quickly it does so.
func BetweenVersions() Rules {
	rules := BetweenReplicas()
	rules.Refusals = true
	return rules
}

// A Verdict is how we fare beside the other side.
type Verdict uint8

// The verdicts.
const (
	// Unknown means that the two sides share too few requests.
	Unknown Verdict = iota

	// Alike means that hardly more of our requests suffer than of theirs.
	Alike

	// Doubtful means that noticeably more do, but that this may be chance, or too few to act on.
	Doubtful

	// Worse means that enough more do, beyond doubt.
	Worse
)

// A Kind says how requests suffer.
type Kind uint8

// The kinds.
const (
	ByErrors Kind = iota
	ByTime
	ByRefusals
)

// A Result is a verdict with its figures.
type Result struct {
	Verdict Verdict

	// Requests counts all of ours, also on routes that are not shared.
	Requests int64

	// Excess is the share of those that suffer, beyond what the other side's would. Lost is the part
	// of that share which got no good answer at all, as opposed to a late one.
	Excess, Lost float64

	// Coverage is the share of the other side's requests that are on routes which we serve too.
	Coverage float64

	// Kind and Route say where most of the excess is.
	Kind  Kind
	Route string

	ours, theirs Route
}

// Compare sets our outcomes beside theirs.
func Compare(ours, theirs Summary, rules Rules) Result {
	var result Result
	var test mantelHaenszel
	var ourShared, theirShared, excess, lost, most float64
	var byKind [3]float64
	for _, s := range strata(ours, theirs) {
		we, they := &s.ours, &s.theirs
		result.Requests += rules.count(we)
		if rules.count(they) < fewestOnRoute || rules.count(we) == 0 {
			continue
		}
		pair := rules.pair(we, they)
		ourShared += pair.ourCount
		theirShared += pair.theirCount
		test.add(pair)

		onRoute := 0.0
		for kind := range byKind {
			more := pair.excess(pair.ours[kind], pair.theirs[kind])
			byKind[kind] += more
			onRoute += more
			if Kind(kind) != ByTime {
				lost += more
			}
		}
		lost += pair.excess(float64(we.GaveUp), float64(they.GaveUp))
		excess += onRoute
		if onRoute > most {
			most = onRoute
			result.Route, result.ours, result.theirs = we.Name, *we, *they
		}
	}
	for kind, more := range byKind {
		if more > byKind[result.Kind] {
			result.Kind = Kind(kind)
		}
	}
	all := float64(max(result.Requests, 1))
	result.Excess, result.Lost = excess/all, lost/all
	result.Coverage = coverage(ours, theirs)
	result.Verdict = verdictOf(result.Excess, all, min(ourShared, theirShared), test.statistic())
	return result
}

// verdictOf takes the excess as a share of all our requests. shared is how many requests the less
// busy side has on the shared routes. A handful could all have come between two outages.
func verdictOf(excess, all, shared, statistic float64) Verdict {
	beyondDoubt := Noticeable + 4*math.Sqrt(Noticeable*(1-Noticeable)/all)
	switch {
	case shared >= Enough && excess >= max(worthLeaving, beyondDoubt) && statistic >= significant:
		return Worse
	case excess >= Noticeable:
		return Doubtful
	case shared >= Enough:
		return Alike
	default:
		return Unknown
	}
}

func coverage(ours, theirs Summary) float64 {
	var covered int64
	for i := range theirs.Routes {
		they := &theirs.Routes[i]
		if we := ours.counterpart(they); we.Count()+we.Refused > 0 {
			covered += they.Count()
		}
	}
	return float64(covered) / float64(max(theirs.Count(), 1))
}

func (rules Rules) count(r *Route) int64 {
	if rules.Refusals {
		return r.Count() + r.Refused
	}
	return r.Count()
}

// A pair is one route on both sides. Its arrays count the requests that suffer, by Kind.
type pair struct {
	ourCount, theirCount float64
	ours, theirs         [3]float64
}

func (rules Rules) pair(we, they *Route) pair {
	usual, timed := they.usualTime()
	slow := max(usual*time.Duration(rules.SlowFactor), usual+rules.SlowMargin)
	suffering := func(r *Route) (byKind [3]float64) {
		byKind[ByErrors] = float64(r.Failed)
		byKind[ByTime] = float64(r.GaveUp)
		if timed {
			byKind[ByTime] += float64(r.AtLeast(slow))
		}
		if rules.Refusals {
			byKind[ByRefusals] = float64(r.Refused)
		}
		return byKind
	}
	return pair{
		ourCount:   float64(rules.count(we)),
		theirCount: float64(rules.count(they)),
		ours:       suffering(we),
		theirs:     suffering(they),
	}
}

// excess returns how many more of our requests suffer than would at their rate. It is zero unless
// that is clearly more, and unless more suffer in all: failing where they time out is no worse.
func (p pair) excess(ours, theirs float64) float64 {
	scale := p.ourCount / p.theirCount
	if ours < clearly*theirs*scale {
		return 0
	}
	return max(min(ours-theirs*scale, sum(p.ours)-sum(p.theirs)*scale), 0)
}

func sum(byKind [3]float64) float64 { return byKind[ByErrors] + byKind[ByTime] + byKind[ByRefusals] }

// mantelHaenszel adds up how far each route's count of our suffering requests lies from what
// chance would give, if suffering had nothing to do with the side.
type mantelHaenszel struct{ deviation, variance float64 }

func (m *mantelHaenszel) add(p pair) {
	all := p.ourCount + p.theirCount
	suffering := sum(p.ours) + sum(p.theirs)
	m.deviation += sum(p.ours) - p.ourCount*suffering/all
	m.variance += p.ourCount * p.theirCount * suffering * (all - suffering) / (all * all * (all - 1))
}

// statistic is about normally distributed. It has Yates's correction, for small counts.
func (m *mantelHaenszel) statistic() float64 {
	if m.variance <= 0 {
		return 0
	}
	return (m.deviation - 0.5) / math.Sqrt(m.variance)
}

// Delay returns how much longer the route's requests usually take here than on the other side.
func (r Result) Delay() time.Duration {
	ours, _ := r.ours.usualTime()
	theirs, _ := r.theirs.usualTime()
	return max(ours-theirs, 0)
}

// Describe names the route, the code, and our figure beside that of the other side, which is
// called them.
func (r Result) Describe(them string) string {
	we, they := &r.ours, &r.theirs
	route := safetext.Line(r.Route, MaxName)
	switch r.Kind {
	case ByErrors:
		return fmt.Sprintf("%s: %d of %d requests fail here (%s), and %d of %d at %s",
			route, we.Failed, we.Count(), safetext.Line(we.FailedWith, 32), they.Failed, they.Count(), them)
	case ByRefusals:
		return fmt.Sprintf("%s: %d of %d requests are refused here (%s), and %d of %d at %s",
			route, we.Refused, we.Count()+we.Refused, safetext.Line(we.RefusedWith, 32),
			they.Refused, they.Count()+they.Refused, them)
	default:
		return fmt.Sprintf("%s: %s here, and %s at %s", route, we.DescribeTime(), they.DescribeTime(), them)
	}
}

// DescribeTime says in a few words how long the route's requests take.
func (r *Route) DescribeTime() string {
	usual, _ := r.usualTime()
	switch {
	case usual == 0:
		return fmt.Sprintf("%d of %d clients give up", r.GaveUp, r.Count())
	case r.Waiting*5 > r.Count():
		return fmt.Sprintf("%d of %d requests hang", r.Waiting, r.Count())
	case usual < time.Second:
		return fmt.Sprintf("requests take up to about %v", usual.Round(time.Millisecond))
	default:
		return fmt.Sprintf("requests take up to about %v", usual.Round(100*time.Millisecond))
	}
}
