package traffic_test

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/witness"
)

var full = flag.Bool("full", false, "simulate more seeds and larger fleets, which takes some minutes")

// simulate runs test for fleets of each size, with several seeds for the small ones.
func simulate(t *testing.T, rate float64, test func(t *testing.T, f *fleet)) {
	plan := [][2]int{{2, 2}, {4, 1}, {12, 1}} // replicas, seeds
	if *full {
		plan = [][2]int{{2, 30}, {3, 20}, {4, 20}, {12, 5}, {100, 1}}
	}
	for _, p := range plan {
		for seed := range uint64(p[1]) {
			t.Run(fmt.Sprint(p[0], " replicas, ", rate, " a second, seed ", seed), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { test(t, newFleet(t, p[0], rate, seed, health.Check{})) })
			})
		}
	}
}

func TestABrokenReplicaLeavesAndComesBack(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	simulate(t, 20, func(t *testing.T, f *fleet) {
		r := f.replicas[0]
		r.failing = 1
		took := f.until(r, false, 15*time.Second)
		require.ErrorIs(t, r.result().Err, witness.ErrCutOff)
		assert.Regexp(t, `\d+ of \d+ requests fail here \(an error\), and 0 of \d+ at the peers`, r.result().Err.Error())
		assert.Equal(t, "requests fail only here", r.result().Reason)

		f.pass(10*time.Minute - took)
		short := float64(r.servedWhileBroken) / float64(10*time.Minute)
		f.pass(50 * time.Minute)
		long := float64(r.servedWhileBroken) / float64(time.Hour)
		assert.Less(t, short, 0.15)
		assert.Less(t, long, 0.06)
		t.Logf("out after %v; served %.1f%% of ten minutes, and %.1f%% of an hour", took, short*100, long*100)

		r.failing = 0
		f.pass(15 * time.Second)
		f.until(r, true, 5*time.Minute)
		f.mostOut = 0
		f.pass(6 * time.Minute)
		assert.Zero(t, f.mostOut)
		assert.Equal(t, health.Pass, r.result().Status)

		r.failing = 1
		f.until(r, false, 15*time.Second)
		f.until(r, true, 32*time.Second) // its record is clean again
	})
}

func TestAThousandReplicas(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 1000, 20, 1, health.Check{})
		for _, r := range f.replicas[:10] {
			r.failing = 1
		}
		f.pass(15 * time.Second)
		assert.Equal(t, 10, f.mostOut)
		if *full {
			for i, r := range f.replicas[:400] { // ever more, until it is no minority
				if r.failing = 1; i%20 == 0 {
					f.pass(10 * time.Second)
				}
			}
			assert.LessOrEqual(t, f.mostOut, 250)
			t.Log("most out at once:", f.mostOut)
		}
	})
}

func TestAQuietReplicaLeavesLater(t *testing.T) {
	simulate(t, 0.2, func(t *testing.T, f *fleet) {
		f.replicas[0].failing = 1
		t.Log("out after", f.until(f.replicas[0], false, 4*time.Minute))
	})
}

func TestAFifthIsEnoughAmongPeersThatSeldomFail(t *testing.T) {
	simulate(t, 20, func(t *testing.T, f *fleet) {
		f.failAll(0.02)
		f.replicas[0].failing = 0.3
		f.until(f.replicas[0], false, 30*time.Second)

		f.replicas[0].failing = 0.11 // A fifth is enough to leave for, and a tenth is not.
		f.until(f.replicas[0], true, time.Minute)
		f.mostOut = 0
		f.pass(5 * time.Minute)
		assert.Zero(t, f.mostOut)
	})
}

func TestAFaultThatAllShareRemovesNobody(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	for _, rate := range []float64{0.2, 2, 50} {
		simulate(t, rate, func(t *testing.T, f *fleet) {
			for _, share := range []float64{0.01, 0.1, 0.2, 0.3, 0.5, 0.7, 1} {
				for _, r := range f.replicas {
					r.rate = rate * []float64{0.05, 0.3, 1, 1, 5}[f.rng.IntN(5)]
				}
				for _, length := range []int{1, 4, 10, 200} {
					f.failAll(share)
					f.pass(time.Duration(1+f.rng.IntN(4*length)) * step)
					f.failAll(0)
					f.pass(time.Duration(f.rng.IntN(240)) * step)
				}
				require.Zero(t, f.mostOut, "at a share of %v", share)
			}
		})
	}
}

func TestASharedFaultIsExcusedThroughARollout(t *testing.T) {
	simulate(t, 20, func(t *testing.T, f *fleet) {
		f.failAll(1)
		for i := range min(len(f.replicas), 12) {
			f.renew(i, 20).failing = 1
			f.pass(time.Duration(f.rng.IntN(40)) * step)
		}
		f.pass(30 * time.Second)
		for _, r := range f.replicas {
			assert.True(t, health.IsExcused(r.result().Err))
			assert.Equal(t, "shared outage", r.result().Reason)
		}
		for _, r := range f.replicas { // it ends for one after another
			r.failing = 0
			f.pass(20 * time.Second / time.Duration(len(f.replicas)))
		}
		f.pass(time.Minute)
		assert.Zero(t, f.mostOut)
		assert.NoError(t, f.replicas[0].result().Err)
	})
}

func TestPoisonKeepsAQuarterOutAtMost(t *testing.T) {
	simulate(t, 20, func(t *testing.T, f *fleet) {
		for range 60 {
			f.failAll(0)
			for range 1 + f.rng.IntN(1+len(f.replicas)/10) {
				f.replicas[f.rng.IntN(len(f.replicas))].failing = 1
			}
			f.pass(time.Duration(5+f.rng.IntN(15)) * time.Second)
		}
		assert.Positive(t, f.mostOut)
		assert.LessOrEqual(t, f.mostOut, max(len(f.replicas)/4, 1))
	})
}

func TestARestEndsWhenThePeersHaveGone(t *testing.T) {
	for name, fault := range map[string]func(f *fleet){
		"dead":        func(f *fleet) { f.kill(1) },
		"draining":    func(f *fleet) { f.replicas[1].reg.Drain() },
		"failing too": func(f *fleet) { f.failAll(1) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, 2, 20, 0, health.Check{})
				r := f.replicas[0]
				r.failing = 1
				f.pass(9 * time.Minute)
				f.until(r, true, 6*time.Minute)
				f.until(r, false, 15*time.Second)
				fault(f)
				f.until(r, true, 20*time.Second)
				f.mostOut = 0
				f.pass(2 * time.Minute)
				assert.Zero(t, f.mostOut)
			})
		})
	}
}

func TestAFailingPeerTakesNoPlaceUntilItLeaves(t *testing.T) {
	for _, share := range []float64{0.17, 1} {
		for _, n := range []int{4, 7} {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, n, 20, 0, health.Check{})
				f.replicas[0].failing, f.replicas[1].failing = 1, share
				f.pass(15 * time.Second)
				assert.Equal(t, 1, f.mostOut)
				f.pass(10 * time.Minute)
				assert.Equal(t, 1, f.mostOut)
			})
		}
	}
}

func TestNobodyLeavesWhileMostPeersAreSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 8, 20, 0, health.Check{})
		for i, r := range f.replicas[:6] {
			f.hosts.Delete(fmt.Sprint("r", i))
			r.failing = 1
		}
		f.pass(2 * time.Minute)
		assert.Zero(t, f.mostOut)
	})
}

func TestItLeavesBesideADeadPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 5, 20, 0, health.Check{})
		f.kill(4)
		f.replicas[0].failing = 1
		f.until(f.replicas[0], false, 25*time.Second)
	})
}

func TestRequestsThatHangAreFailures(t *testing.T) {
	simulate(t, 20, func(t *testing.T, f *fleet) {
		for _, r := range f.replicas {
			r.handler = waits(20 * time.Millisecond)
		}
		f.pass(10 * time.Second)
		r := f.replicas[0]
		r.handler = waits(time.Hour)
		f.until(r, false, 15*time.Second)
		assert.ErrorContains(t, r.result().Err, "requests hang here")
	})
}

func TestLongPollsCancelOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 4, 0, health.Check{})
		for _, r := range f.replicas {
			r.handler = waits(40 * time.Second)
		}
		f.pass(2 * time.Minute)
		f.renew(0, 4).handler = waits(40 * time.Second)
		f.pass(2 * time.Minute)
		assert.Zero(t, f.mostOut)
		assert.NoError(t, f.replicas[0].result().Err, "they are answered in the end, so nothing is wrong")

		f.replicas[0].failing = 1
		f.until(f.replicas[0], false, time.Minute) // and they hide no errors
	})
}

func TestWhileItStillServesACureEndsTheRest(t *testing.T) {
	for _, check := range []health.Check{{Mode: health.Observe}, {Grace: time.Minute}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 3, 20, 0, check)
			r := f.replicas[0]
			r.failing = 1
			f.pass(12 * time.Second)
			require.ErrorIs(t, r.result().Err, witness.ErrCutOff)
			r.failing = 0
			f.pass(40 * time.Second)
			assert.NoError(t, r.result().Err)
		})
	}
}

func TestTheViewOfTheFleetGivesTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 20, 0, health.Check{})
		f.replicas[0].failing = 1
		f.until(f.replicas[0], false, 15*time.Second)
		peer, _ := f.hosts.Load("r1")
		w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/witness?fleet", nil)
		req.Header.Set("Authorization", "Bearer secret")
		peer.(http.Handler).ServeHTTP(w, req)
		assert.Contains(t, w.Body.String(), "traffic fail: requests fail only here")
	})
}
