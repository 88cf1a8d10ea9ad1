package witness_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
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
		w := unregistered(t, &inner, config(map[string]network{"a": counted(&asked, says("a", "fail", 0, true))}))
		inner.Fail(errDown)
		assert.Same(t, errDown, attempt(w), "before the first pass")
		assert.Zero(t, asked.Load())

		for _, err := range []error{health.Degraded(errDown), health.Excused(errDown), health.NoGrace(errDown)} {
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
		w := unregistered(t, deaf, config(map[string]network{"a": says("a", "fail", 0, true), "b": silence}))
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
		assert.Equal(t, 1, strings.Count(string(buf[:runtime.Stack(buf, true)]), "created by github.com/health/health/internal/stuck."))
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

func TestNewFleetListsEveryMistake(t *testing.T) {
	for cfg, wants := range map[*witness.Config][]string{
		{Name: fmt.Sprintf("%129s", ""), Token: "secret\n", MinPassing: 0.9, SettleAfter: -1}: {
			"Peers is nil", "Name must", "Token must", "MinPassing must", "SettleAfter is negative",
		},
		{Peers: witness.Static("http://a", "b:8080", "ftp://u:secret@c"), SettleAfter: 30}: {"peer 2: the URL is not", "peer 3", "30 * time.Second"},
		{Peers: witness.Static()}:                       {"at least one URL"},
		{Peers: witness.DNS("peers:80", nil)}:           {"DNS: the URL"},
		{Peers: witness.DNS("http://_a._tcp.b:1", nil)}: {"must have no port"},
	} {
		_, err := witness.NewFleet(healthtest.New(t), *cfg)
		for _, want := range wants {
			assert.ErrorContains(t, err, want)
		}
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestTheChecksMaxCallsGetsPastAStuckInnerCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck atomic.Bool
		reg := healthtest.New(t)
		w := newGuarded(t, reg, health.CheckerFunc(func(context.Context) error {
			if !stuck.Swap(true) {
				<-t.Context().Done()
			}
			return nil
		}), config(map[string]network{"a": says("a", "pass", 0, true)}))
		require.NoError(t, reg.Register(health.Check{Name: "etcd", Checker: w, MaxCalls: 3}))
		elapse(2 * time.Second)
		assert.ErrorIs(t, reg.Err(0), health.ErrTimeout)
		elapse(time.Second)
		assert.True(t, reg.IsReady())
	})
}

func TestASharedOutageIsExcusedAndAnExcusedFailureVotesAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, witness.Config{})
		f.replicas[0].etcd.Fail(errDown)
		for _, r := range f.replicas[1:] {
			r.etcd.Fail(health.Excused(errDown))
		}
		elapse(10 * time.Minute)
		assert.Zero(t, unready(f.replicas))
		res, _ := f.replicas[0].reg.Result("etcd")
		assert.Equal(t, "shared outage", res.Reason)
		assert.True(t, health.IsExcused(res.Err) && !res.Up() && time.Since(res.LastPass) >= 10*time.Minute && res.Failures > 100, "%+v", res)

		f.replicas[0].etcd.Pass()
		f.replicas[1].etcd.Pass()
		elapse(10 * time.Minute)
		assert.Zero(t, unready(f.replicas), "what is excused takes nobody out, even if it is ours alone")
	})
}

func TestASharedOutageThatHangsRemovesNobodyThroughShortPauses(t *testing.T) {
	for _, between := range []time.Duration{400 * time.Millisecond, 1500 * time.Millisecond, 1990 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 3, witness.Config{})
			each := func(do func(*replica)) {
				for _, r := range f.replicas {
					do(r)
				}
			}
			each(func(r *replica) { r.etcd.Hang() })
			for range 300 {
				each(func(r *replica) { r.reg.Pause() })
				elapse(time.Second)
				each(func(r *replica) { r.reg.Resume() })
				elapse(between)
				require.Zero(t, unready(f.replicas), between)
			}
			assert.ErrorIs(t, f.replicas[0].err(), witness.ErrSharedOutage)
		})
	}
}

func TestAPanicInTheClientIsAFailedAttemptWithItsStackInTheLog(t *testing.T) {
	for _, inOutage := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var inner healthtest.Fake
			var broken atomic.Bool
			var logged strings.Builder
			reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
			w := newGuarded(t, reg, &inner, config(map[string]network{"a": func(req *http.Request) (*http.Response, error) {
				if broken.Load() {
					panic("in a transport")
				}
				return says("a", "fail", 0, true)(req)
			}}))
			require.NoError(t, reg.Register(health.Check{Name: "etcd", Checker: w, RetryInterval: 5 * time.Second}))
			elapse(time.Second)
			if broken.Store(true); inOutage {
				inner.Fail(errDown)
			}
			elapse(time.Minute)
			assert.ErrorIs(t, reg.Err(0), health.ErrPanic)
			reg.Close()
			assert.Regexp(t, "health checker panicked.*witness_test.go", logged.String())
		})
	}
}

func TestRetryAfterSparesTheDependencyAndDelaysNoFinding(t *testing.T) {
	for _, heals := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newFleet(t, 3, witness.Config{}).replicas[0]
			r.etcd.Fail(health.RetryAfter(errDown, 5*time.Minute))
			elapse(20 * time.Second)
			require.ErrorIs(t, r.err(), witness.ErrCutOff)
			if heals {
				r.etcd.Pass()
			}
			elapse(2 * time.Minute)
			assert.Equal(t, heals, r.reg.IsReady())
			assert.True(t, heals || r.etcd.Calls() == 3, "a pass, the failure, and the end of the window")
		})
	}
}
