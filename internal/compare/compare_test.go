package compare_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/internal/compare"
)

const quick = 20 * time.Millisecond

// answered returns a route on which n requests have worked, each in that time.
func answered(name string, n int64, took time.Duration) compare.Route {
	r := compare.Route{Name: name}
	r.AddTimes(compare.Bucket(took), n)
	return r
}

// failing returns a route on which some of n requests have failed, and the rest were quick.
func failing(name string, failed, n int64) compare.Route {
	r := answered(name, n-failed, quick)
	r.Failed, r.FailedWith = failed, "status 500"
	return r
}

func shape(r compare.Route) compare.Route {
	r.Guessed = true
	return r
}

func side(routes ...compare.Route) compare.Summary { return compare.Summary{Routes: routes} }

func Example() {
	ours, theirs := side(failing("GET /items", 30, 100)), side(failing("GET /items", 1, 200))
	result := compare.Compare(ours, theirs, compare.BetweenReplicas())
	fmt.Println(result.Verdict == compare.Worse)
	fmt.Println(result.Describe("the peers"))
	// Output:
	// true
	// GET /items: 30 of 100 requests fail here (status 500), and 1 of 200 at the peers
}

func TestVerdicts(t *testing.T) {
	const items, user, report = "GET /items", "GET /users/{name}", "GET /report"
	well := side(answered(items, 1000, quick))
	refusing := side(compare.Route{Name: items, Refused: 100, RefusedWith: "status 404"})
	partlyBeforeTheRouter := side(answered(user, 7000, quick), shape(failing("GET /users/*", 3000, 3000)))
	var manyShapes compare.Summary
	for name := 'a'; name <= 'x'; name++ {
		manyShapes.Routes = append(manyShapes.Routes, shape(failing("GET /users/"+string(name), 3, 10)))
	}

	for name, tc := range map[string]struct {
		ours, theirs compare.Summary
		versions     bool
		want         compare.Verdict
		says         string
	}{
		"no requests":             {want: compare.Unknown},
		"idle peers":              {ours: side(failing(items, 100, 100)), want: compare.Unknown},
		"too few that work":       {ours: side(answered(items, 19, quick)), theirs: well, want: compare.Unknown},
		"too few that fail":       {ours: side(failing(items, 19, 19)), theirs: well, want: compare.Doubtful},
		"a route that they lack":  {ours: side(failing(report, 100, 100)), theirs: well, want: compare.Unknown},
		"the same":                {ours: well, theirs: well, want: compare.Alike},
		"we do better":            {ours: well, theirs: side(failing(items, 500, 1000)), want: compare.Alike},
		"a tenth fails":           {ours: side(failing(items, 10_000, 100_000)), theirs: well, want: compare.Alike},
		"a fifth of a few fails":  {ours: side(failing(items, 6, 30)), theirs: well, want: compare.Doubtful},
		"a fifth of many fails":   {ours: side(failing(items, 200, 1000)), theirs: well, want: compare.Worse},
		"only twice as many fail": {ours: side(failing(items, 600, 1000)), theirs: side(failing(items, 300, 1000)), want: compare.Alike},
		"all fail": {
			ours: side(failing(items, 20, 20)), theirs: well, want: compare.Worse,
			says: "GET /items: 20 of 20 requests fail here (status 500), and 0 of 1000 at them",
		},
		"we fail where their clients give up": {
			ours: side(failing(items, 100, 100)), theirs: side(compare.Route{Name: items, GaveUp: 100}), want: compare.Alike,
		},
		"our clients give up": {
			ours: side(compare.Route{Name: items, GaveUp: 100}), theirs: well, want: compare.Worse,
			says: "100 of 100 clients give up here",
		},
		"five times slower": {ours: side(answered(items, 100, 5*quick)), theirs: well, want: compare.Alike},
		"twenty times slower": {
			ours: side(answered(items, 100, 20*quick)), theirs: well, want: compare.Worse,
			says: "requests take up to about 431ms here",
		},
		"far slower, but by under 100 ms": {
			ours: side(answered(items, 100, 80*time.Millisecond)), theirs: side(answered(items, 100, time.Millisecond)),
			want: compare.Alike,
		},
		"more of a route that is slow everywhere": {
			ours:   side(answered(items, 100, quick), answered(report, 900, 7*time.Second)),
			theirs: side(answered(items, 900, quick), answered(report, 10, 7*time.Second)),
			want:   compare.Alike,
		},
		"the same, and a stranger asks them for a number": {
			ours:   side(answered(items, 100, quick), answered(report, 900, 7*time.Second)),
			theirs: side(answered(items, 900, quick), shape(answered("GET /*", 1, quick))),
			want:   compare.Alike,
		},
		"refusals between replicas": {ours: refusing, theirs: well, want: compare.Unknown},
		"refusals between versions": {
			ours: refusing, theirs: well, versions: true, want: compare.Worse,
			says: "100 of 100 requests are refused here (status 404)",
		},
		"we fail before the router": {
			ours: side(shape(failing("GET /users/ada", 50, 50))), theirs: side(answered(user, 50, quick)), want: compare.Worse,
		},
		"we fail before a router that writes colons": {
			ours:   side(shape(failing("GET /users/ada", 50, 50))),
			theirs: side(answered("GET /users/:name", 50, quick)),
			want:   compare.Worse,
		},
		"both fail some before the router": {ours: partlyBeforeTheRouter, theirs: partlyBeforeTheRouter, want: compare.Alike},
		"a few of theirs do not count once for each of our shapes": {
			ours: manyShapes, theirs: side(answered(user, 20, quick)), want: compare.Doubtful,
		},
		"one shape of ours stands for two of their patterns": {
			ours: side(shape(answered("GET /api/v1/orders/*", 600, quick)), shape(failing("GET /api/v1/orders/new", 400, 400))),
			theirs: side(answered("GET /api/v1/orders/{id}", 600, quick),
				failing("GET /api/v1/orders/{id}/report", 400, 400)),
			want: compare.Alike,
		},
	} {
		t.Run(name, func(t *testing.T) {
			rules := compare.BetweenReplicas()
			if tc.versions {
				rules = compare.BetweenVersions()
			}
			result := compare.Compare(tc.ours, tc.theirs, rules)
			assert.Equal(t, tc.want, result.Verdict, result.Describe("them"))
			assert.Contains(t, result.Describe("them"), tc.says)
		})
	}
}

// A workload is what both sides of a comparison draw their requests from.
type workload struct {
	routes          int
	fails, slow     float64
	failsBeforeName bool // The failures come from middleware, so they have only the shape of their path.
}

func (w workload) draw(rng *rand.Rand, requests int) compare.Summary {
	var b compare.Builder
	for range requests {
		route := "GET /" + strings.Repeat("x", 1+rng.IntN(w.routes))
		switch luck := rng.Float64(); {
		case luck < w.fails && w.failsBeforeName:
			b.Route(route+"/*", true).Failed++
		case luck < w.fails:
			b.Route(route+"/{id}", false).Failed++
		case luck < w.fails+w.slow:
			b.Route(route+"/{id}", false).AddTimes(compare.Bucket(2*time.Second), 1)
		default:
			b.Route(route+"/{id}", false).AddTimes(compare.Bucket(quick), 1)
		}
	}
	return b.Summary()
}

// A test this short cannot measure one in a million. It fails nineteen times in twenty if the rate
// is 150 times that. The second count shows that the same draws can raise an alarm.
func TestTwoSidesThatAreAlikeRaiseNoAlarm(t *testing.T) {
	const comparisons = 20_000
	rng := rand.New(rand.NewPCG(1, 2))
	sizes := []int{5, 20, 20, 50, 50, 200}
	var falseAlarms, doubts, found, broken int
	for i := range comparisons {
		w := workload{
			routes:          1 + rng.IntN(5),
			fails:           rng.Float64() * 0.4,
			slow:            rng.Float64() * 0.3,
			failsBeforeName: rng.IntN(2) == 0,
		}
		ours, theirs := w.draw(rng, sizes[rng.IntN(len(sizes))]), w.draw(rng, sizes[rng.IntN(len(sizes))])
		switch compare.Compare(ours, theirs, compare.BetweenReplicas()).Verdict {
		case compare.Worse:
			falseAlarms++
		case compare.Doubtful:
			doubts++
		}

		if i%100 == 0 {
			w.fails, w.slow = 0.01, 0.01
			theirs = w.draw(rng, 400)
			w.fails = 0.35
			broken++
			if compare.Compare(w.draw(rng, 400), theirs, compare.BetweenReplicas()).Verdict == compare.Worse {
				found++
			}
		}
	}
	t.Logf("%d false alarms and %d doubts in %d comparisons; %d of %d faults found", falseAlarms, doubts, comparisons, found, broken)
	assert.Zero(t, falseAlarms)
	assert.Equal(t, broken, found)
}

func TestASummaryFromAPeerIsRefusedIfItIsAbsurd(t *testing.T) {
	for name, s := range map[string]compare.Summary{
		"too many routes":  {Routes: make([]compare.Route, compare.MaxRoutes+1)},
		"too many buckets": side(compare.Route{Times: make([]int64, 1000)}),
		"a negative count": side(compare.Route{Failed: -1}),
		"a huge count":     side(compare.Route{Times: []int64{1 << 62}}),
		"a long name":      side(compare.Route{Name: strings.Repeat("x", 1000)}),
	} {
		assert.False(t, s.IsWellFormed(), name)
	}
	// JSON turns each byte that is no UTF-8 into three.
	assert.True(t, side(answered(strings.Repeat("\uFFFD", compare.MaxName), 1, time.Hour)).IsWellFormed())
}
