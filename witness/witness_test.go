package witness_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

func TestTheVerdictExplainsItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 5, witness.Config{})
		breakEtcd(f.replicas[0])
		elapse(time.Minute)
		assert.EqualError(t, f.replicas[0].reg.Err(health.Readiness), "etcd: cut off: 4 of 4 peers pass: down")
		assert.ErrorIs(t, f.replicas[0].err(), witness.ErrCutOff)

		f = newFleet(t, 6, witness.Config{})
		breakEtcd(f.replicas...)
		elapse(time.Minute)
		assert.EqualError(t, f.replicas[0].err(), "shared outage: 0 of 5 peers pass: down")
		assert.ErrorIs(t, f.replicas[0].err(), errDown)
	})
}

func TestASharedOutageRemovesNobodyAndLeavesAWholeWindow(t *testing.T) {
	for _, n := range []int{2, 3, 5, 20} {
		for name, fault := range map[string]func(*healthtest.Fake){
			"refused": func(f *healthtest.Fake) { f.Fail(errDown) }, "blackholed": (*healthtest.Fake).Hang,
			"panics": func(f *healthtest.Fake) { f.Panic("nil map") },
		} {
			synctest.Test(t, func(t *testing.T) {
				f := newFleet(t, n, witness.Config{})
				hold := func(d time.Duration) {
					for range d / time.Second {
						elapse(time.Second)
						require.Zero(t, unready(f.replicas), "%d replicas, %s", n, name)
					}
				}
				for _, r := range f.replicas {
					fault(&r.etcd)
				}
				hold(10 * grace)
				for _, r := range f.replicas[1:] {
					r.etcd.Pass()
				}
				hold(grace - time.Second)
				elapse(time.Minute)
				assert.Equal(t, 1, unready(f.replicas), "one that does not come back leaves")
			})
		}
	}
}

func TestALongFaultStaysOursThroughASharedOutage(t *testing.T) {
	for settleAfter, leaves := range map[time.Duration]int{0: 1, time.Hour: 0} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 3, witness.Config{SettleAfter: settleAfter})
			breakEtcd(f.replicas[0])
			elapse(time.Minute)
			require.Equal(t, 1, unready(f.replicas))
			breakEtcd(f.replicas...)
			elapse(time.Minute)
			assert.Equal(t, leaves, unready(f.replicas))

			f.replicas[0].etcd.Pass()
			elapse(10 * time.Second)
			breakEtcd(f.replicas[0])
			elapse(time.Hour)
			assert.Zero(t, unready(f.replicas), "a pass wipes the slate")
		})
	}
}

func TestSilenceIsOursUnlessTheOutageWasShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, witness.Config{})
		f.replicas[0].zone.Store(1)
		f.replicas[0].etcd.Hang()
		elapse(time.Minute)
		assert.ErrorContains(t, f.replicas[0].reg.Err(health.Readiness), "cut off: 2 of 2 peers are silent")

		f = newFleet(t, 3, witness.Config{})
		breakEtcd(f.replicas...)
		elapse(20 * time.Second)
		f.replicas[0].zone.Store(1)
		elapse(time.Hour)
		assert.Zero(t, unready(f.replicas))
	})
}

func TestMinPassingKeepsEnoughSurvivors(t *testing.T) {
	for minPassing, leave := range map[float64]int{0: 2, 0.6: 2, 0.7: 0} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 5, witness.Config{MinPassing: minPassing})
			breakEtcd(f.replicas[:2]...)
			elapse(time.Minute)
			assert.Equal(t, leave, unready(f.replicas), minPassing)
		})
	}
}

func TestTheSampleIsSmallStableAndRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 40, witness.Config{})
		r := f.replicas[0]
		breakEtcd(f.replicas...)
		asked := func() []string {
			elapse(20 * time.Second)
			r.traffic()
			for range 200 {
				require.NoError(t, r.reg.Refresh(t.Context()))
				elapse(50 * time.Millisecond)
			}
			sent, to := r.traffic()
			assert.Equal(t, 8, mostWithin(time.Second, sent))
			return slices.Compact(slices.Sorted(slices.Values(to)))
		}
		before := asked()
		require.Len(t, before, 8)

		f.byHost[before[0]].zone.Store(1)
		after := asked()
		assert.Len(t, after, 8)
		assert.Subset(t, after, before[1:])
		assert.NotContains(t, after, before[0], "a silent peer is replaced")
	})
}

func TestUnreachablePeersShowBeforeTheOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 20, witness.Config{})
		r := f.replicas[0]
		require.NoError(t, r.err())
		r.zone.Store(1)
		r.traffic()
		elapse(time.Hour)
		assert.True(t, r.reg.IsReady())
		assert.ErrorContains(t, r.err(), "no peer can be reached or gives a usable answer, so an outage could not be judged: http://r")
		sent, _ := r.traffic()
		assert.LessOrEqual(t, len(sent), 360, "one request in 10s, even so")

		r.zone.Store(0)
		elapse(90 * time.Second)
		assert.NoError(t, r.err())

		assert.ErrorContains(t, newFleet(t, 1, witness.Config{}).replicas[0].err(), "no other replica is listed")
	})
}

func TestAFailedLookupKeepsTheLastList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dnsDown atomic.Bool
		f := newFleet(t, 2, witness.Config{Peers: witness.PeersFunc(func(ctx context.Context) ([]string, error) {
			if dnsDown.Load() {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return []string{"http://r0", "http://r1"}, nil
		})})
		dnsDown.Store(true)
		f.replicas[0].etcd.Hang()
		elapse(time.Minute)
		assert.ErrorContains(t, f.replicas[0].reg.Err(health.Readiness), "cut off: 1 of 1 peers pass")
	})
}

func TestSomeResultsPassThroughUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inner healthtest.Fake
		var asked atomic.Int32
		w := witness.New(&inner, config(map[string]network{"a": counted(&asked, says("a", "fail", 0, true))}))
		inner.Fail(errDown)
		assert.Same(t, errDown, attempt(w), "before the first pass")
		assert.Zero(t, asked.Load())

		for _, err := range []error{health.Degraded(errDown), health.NoGrace(errDown)} {
			inner.Fail(err)
			assert.Same(t, err, attempt(w))
		}
		assert.EqualValues(t, 1, asked.Load(), "once, at the first pass")
	})
}

func TestADeafCheckerCostsOneGoroutineAndLeavesTimeToAsk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inner healthtest.Fake
		testCtx := t.Context()
		deaf := health.CheckerFunc(func(context.Context) error { return inner.Check(testCtx) })
		w := witness.New(deaf, config(map[string]network{"a": says("a", "fail", 0, true), "b": silence}))
		require.NoError(t, attempt(w))
		inner.Hang()
		for range 100 {
			start := time.Now()
			err := attempt(w)
			require.ErrorIs(t, err, witness.ErrSharedOutage)
			require.ErrorIs(t, err, health.ErrTimeout)
			require.Less(t, time.Since(start), 3*time.Second)
		}
		synctest.Wait()
		buf := make([]byte, 1<<20)
		assert.Equal(t, 1, strings.Count(string(buf[:runtime.Stack(buf, true)]), "created by github.com/health/health/witness."))
		inner.Pass()
		assert.NoError(t, attempt(w))
	})
}

func TestACancelledAttemptIsNoEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, witness.Config{})
		r := f.replicas[0]
		r.reg.Close()
		cancelled := func() error {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(100*time.Millisecond, cancel)
			return r.witness.Check(ctx)
		}
		r.etcd.Hang()
		assert.ErrorIs(t, cancelled(), context.Canceled)
		assert.Contains(t, ask(r.witness, "GET", "").Body.String(), `"result":"pass"`)

		r.zone.Store(1)
		breakEtcd(r)
		assert.NotErrorIs(t, cancelled(), witness.ErrCutOff)
	})
}

func TestWitnessConforms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFleet(t, 3, witness.Config{}).replicas[0]
		healthtest.Conform(t, healthtest.Subject{Checker: r.witness, Break: func() { breakEtcd(r) }, Stall: r.etcd.Hang, Heal: r.etcd.Pass})
	})
}

type invalid struct{ health.Checker }

func (invalid) Validate() error { return errors.New("inner mistake") }

func TestValidateListsEveryMistake(t *testing.T) {
	for w, wants := range map[*witness.Checker][]string{
		witness.New(nil, witness.Config{Name: fmt.Sprintf("%129s", ""), Token: "secret\n", MinPassing: 0.9, SettleAfter: -1}): {
			"inner checker is nil", "Peers is nil", "Name must", "Token must", "MinPassing must", "SettleAfter is negative",
		},
		witness.New(invalid{}, witness.Config{Peers: witness.Static("http://a", "b:8080", "ftp://u:secret@c")}): {
			"inner mistake", `peer 2: the URL "b:8080" is not`, "peer 3",
		},
		witness.New(invalid{}, witness.Config{Peers: witness.Static()}):                       {"at least one URL"},
		witness.New(invalid{}, witness.Config{Peers: witness.DNS("peers:80", nil)}):           {"DNS: the URL"},
		witness.New(invalid{}, witness.Config{Peers: witness.DNS("http://_a._tcp.b:1", nil)}): {"must have no port"},
	} {
		err := w.Validate()
		for _, want := range wants {
			assert.ErrorContains(t, err, want)
		}
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestOverlappingCallsGetPastAStuckInnerOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck atomic.Bool
		cfg := config(nil)
		cfg.MaxCalls = 2
		w := witness.New(health.CheckerFunc(func(context.Context) error {
			if !stuck.Swap(true) {
				<-t.Context().Done()
			}
			return nil
		}), cfg)
		assert.ErrorIs(t, attempt(w), health.ErrTimeout)
		assert.NotErrorIs(t, attempt(w), health.ErrTimeout)
	})
}
