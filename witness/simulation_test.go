package witness_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/witness"
)

var full = flag.Bool("full", false, "simulate every fleet size, which takes over a minute")

// TestSimulation cuts part of a fleet off from etcd for a minute, with the
// default timings and a grace of 30s. With -v it prints a table.
func TestSimulation(t *testing.T) {
	// The share of the cut-off replicas that leaves. A large fleet's is the chance
	// that 5 of a sample of 8 pass; a fleet of 10 has nearly all in the sample.
	cases := []struct {
		percent          int
		large            float64
		smallLo, smallHi float64
	}{
		{0, 0, 0, 0}, {10, 0.995, 1, 1}, {30, 0.806, 1, 1}, {50, 0.363, 0, 1}, {70, 0.058, 0, 0}, {90, 0, 0, 0}, {100, 0, 0, 0},
	}
	table := "\nreplicas  cut off  left  healthy: most requests/min  cut off: most requests/s\n"
	for _, n := range []int{10, 1000, 10_000} {
		for _, tc := range cases {
			if !*full && n > 10 && (n > 1000 || tc.percent != 30) {
				continue
			}
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, n, witness.Config{})
				rand.New(rand.NewPCG(1, 1)).Shuffle(n, func(i, j int) { f.replicas[i], f.replicas[j] = f.replicas[j], f.replicas[i] })
				cut, rest := f.replicas[:n*tc.percent/100], f.replicas[n*tc.percent/100:]
				for _, r := range f.replicas {
					r.traffic()
				}
				breakEtcd(cut...)
				elapse(time.Minute)

				left := unready(cut)
				share := float64(left) / float64(max(len(cut), 1))
				assert.Zero(t, unready(rest))
				switch {
				case tc.percent == 100:
					assert.Zero(t, left)
				case n == 10:
					assert.True(t, tc.smallLo <= share && share <= tc.smallHi, "%d%% of %d: %d left", tc.percent, n, left)
				default:
					assert.InDelta(t, tc.large, share, 0.13, "%d%% of %d", tc.percent, n) // over five standard deviations
				}

				healthy, peak := 0, 0
				for _, r := range rest {
					sent, _ := r.traffic()
					healthy = max(healthy, len(sent))
				}
				for _, r := range cut {
					sent, _ := r.traffic()
					peak = max(peak, mostWithin(time.Second, sent))
				}
				assert.LessOrEqual(t, healthy, 6, "one request in 10s")
				assert.LessOrEqual(t, peak, 8)
				table += fmt.Sprintf("%8d %8d %5d %27d %25d\n", n, len(cut), left, healthy, peak)
			})
		}
	}
	t.Log(table)
}

func mostWithin(span time.Duration, times []time.Time) (most int) {
	first := 0
	for last := range times {
		for times[last].Sub(times[first]) >= span {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}
