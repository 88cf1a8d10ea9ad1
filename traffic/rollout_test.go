package traffic_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
)

var badBuilds = map[string]handler{
	"fails everything":   failsEverything,
	"fails a busy route": func(_ *pod, c call) reply { return reply{after: quick, fails: c.route == "POST /orders"} },
	"is slow":            answersAfter(20 * quick),
	"refuses everything": func(*pod, call) reply { return reply{refuses: true} },
}

// A load is how the clients use a fleet.
var loads = map[string]func(*world){
	"new connections":      func(*world) {},
	"ten kept connections": func(w *world) { w.keepConnections(10) },
	"four a second": func(w *world) {
		for _, c := range w.clients {
			c.rate = 4.0 / float64(len(w.clients))
		}
	},
}

func TestABadBuildCostsOneOldReplicaAndStaysStopped(t *testing.T) {
	for build, h := range badBuilds {
		for load, apply := range loads {
			t.Run(build+", "+load, func(t *testing.T) {
				inWorlds(t, []int{3}, func(t *testing.T, w *world) {
					apply(w)
					w.pass(30 * time.Second)
					d := w.deploy(3, exampleStrategy, "new", w.build(h))
					lost, _ := w.measure(func() { w.pass(10 * time.Minute) })
					t.Logf("%.1f%% lost", 100*lost)
					assert.Less(t, lost, 0.05)
					if !testing.Short() {
						w.pass(10 * time.Minute)
					}
					require.Len(t, d.pods(false), 2)
					for _, p := range d.pods(true)[1:] {
						assert.Zero(t, p.served, "only one tries, and always the same")
						assert.Equal(t, "bad version", p.result("rollout").Reason)
						assert.Regexp(t, `version new is held: (GET /items|POST /orders): .* here.*, and .* at version old`, p.result("rollout").Err.Error())
						assert.True(t, p.reg.IsLive() && p.reg.IsStarted())
					}
				})
			})
		}
	}
}

func TestABadBuildStopsWithOtherStrategies(t *testing.T) {
	for name, tc := range map[string]struct {
		replicas, oldLeft int
		strategy          strategy
	}{
		"the default":     {12, 8, defaultStrategy},
		"minReadySeconds": {3, 2, func(d *deployment) { d.surge, d.minReady = 1, 30*time.Second }},
	} {
		for build, h := range badBuilds {
			t.Run(name+", "+build, func(t *testing.T) {
				inWorlds(t, []int{tc.replicas}, func(t *testing.T, w *world) {
					d := w.deploy(tc.replicas, tc.strategy, "new", w.build(h))
					w.pass(6 * time.Minute)
					assert.GreaterOrEqual(t, len(d.pods(false)), tc.oldLeft)
					assert.Contains(t, d.pods(false)[0].view(), "version new; rollout fail: bad version (version new is held: ")
				})
			})
		}
	}
}

func TestAnOutageLiftsNoVerdict(t *testing.T) {
	for name, start := range map[string]func(*world) func(string) *pod{
		"a bad build": func(w *world) func(string) *pod { return w.build(failsEverything) },
		"a wrong password": func(w *world) func(string) *pod {
			return func(version string) *pod {
				p := w.newPod(version, failsEverything)
				p.db.Fail(health.WithReason(errBroken, "credentials refused"))
				p.reg.Start()
				return p
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorlds(t, []int{3}, func(t *testing.T, w *world) {
				d := w.deploy(3, exampleStrategy, "new", start(w))
				w.pass(20 * time.Second)
				old := d.pods(false)
				for _, p := range w.pods {
					p.db.Fail(errBroken)
					p.handler = failsEverything
				}
				w.pass(4 * time.Minute)
				for _, p := range old {
					p.db.Pass()
					p.handler = answersQuickly
				}
				w.pass(5 * time.Minute)
				assert.Equal(t, old, d.pods(false))
				assert.GreaterOrEqual(t, len(old), 2)
			})
		})
	}
}

// unjudged returns how long a rollout takes if nothing brakes it.
func unjudged(t *testing.T, replicas int, s strategy) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, replicas, 0)
		w.pass(10 * time.Second)
		d := w.deploy(replicas, s, "new", func(version string) *pod {
			p := w.addPod("", answersQuickly)
			p.version = version
			return p
		})
		took = w.until(time.Minute, "it is complete", d.isComplete)
	})
	return took
}

func TestAGoodRolloutIsHardlyDelayed(t *testing.T) {
	for replicas, s := range map[int]strategy{3: exampleStrategy, 12: defaultStrategy} {
		without := unjudged(t, replicas, s)
		for load, tc := range map[string]struct {
			apply func(*world)
			delay time.Duration
		}{
			"busy":                   {func(*world) {}, 30 * time.Second},
			"busy, kept connections": {func(w *world) { w.keepConnections(20 * replicas) }, 30 * time.Second},
			"idle":                   {func(w *world) { w.clients = nil }, 70 * time.Second},
		} {
			t.Run(load, func(t *testing.T) {
				inWorlds(t, []int{replicas}, func(t *testing.T, w *world) {
					tc.apply(w)
					w.pass(20 * time.Second)
					d := w.deploy(replicas, s, "new", w.build(answersQuickly))
					took := w.until(without+tc.delay, "it is complete", d.isComplete)
					t.Logf("it took %v, and %v without us", took, without)
				})
			})
		}
	}
}

// HTTP clients find a new pod sooner than those of gRPC, so it may be busy and still lack a route.
func TestATrialThatLacksOnlyARouteAsksForClientsSoon(t *testing.T) {
	inWorlds(t, []int{3}, func(_ *testing.T, w *world) {
		w.keepConnections(30)
		kept := w.clients
		w.addClient(&client{rate: 60, routes: kept[0].routes})
		w.addClient(&client{rate: 60, routes: kept[0].routes})
		w.addClient(&client{rate: 120, routes: []string{"/shop.Orders/List"}, pinned: w.pods[0]})
		w.pass(20 * time.Second)
		before := map[*client]*drain.Client{}
		for _, c := range kept {
			before[c] = c.conn
		}

		w.addPod("new", answersQuickly)
		w.until(30*time.Second, "every client has reconnected", func() bool {
			return !slices.ContainsFunc(kept, func(c *client) bool { return c.conn == before[c] })
		})
	})
}

func TestNothingElseWaits(t *testing.T) {
	const soon = 25 * time.Second // Three pods, one after another, take about half of that.
	for name, scene := range map[string]func(t *testing.T, w *world){
		"a rollback from a bad build, and then a good one": func(_ *testing.T, w *world) {
			w.deploy(3, exampleStrategy, "bad", w.build(failsEverything))
			w.pass(time.Minute)
			w.until(soon, "it is rolled back", w.deploy(3, exampleStrategy, "old", w.build(answersQuickly)).isComplete)
			w.until(time.Minute, "the fix is out", w.deploy(3, exampleStrategy, "fixed", w.build(answersQuickly)).isComplete)
		},
		"a rollback when no pod of the old version is left": func(_ *testing.T, w *world) {
			w.until(time.Minute, "it is complete", w.deploy(3, exampleStrategy, "new", w.build(answersQuickly)).isComplete)
			w.pass(time.Hour / 30)
			w.clients = nil
			w.until(soon, "it is rolled back", w.deploy(3, exampleStrategy, "old", w.build(answersQuickly)).isComplete)
		},
		"a fix for a version that fails": func(_ *testing.T, w *world) {
			w.setHandlers(failsEverything)
			w.pass(20 * time.Second)
			w.until(soon, "the fix is out", w.deploy(3, exampleStrategy, "fixed", w.build(answersQuickly)).isComplete)
		},
		"a further pod while a bad build is held": func(_ *testing.T, w *world) {
			w.deploy(3, exampleStrategy, "bad", w.build(failsEverything))
			w.pass(time.Minute)
			w.everySecond = nil
			w.until(5*time.Second, "it is ready", w.addPod("old", answersQuickly).reg.IsReady)
		},
		"a person overrules the verdict": func(t *testing.T, w *world) {
			observed := map[string]string{"HEALTH_ROLLOUT_MODE": "observe"}
			d := w.deploy(3, exampleStrategy, "bad", w.build(badBuilds["fails a busy route"]))
			w.pass(time.Minute)
			for _, p := range w.pods {
				require.NoError(t, p.reg.Override(observed))
			}
			d.start = func(version string) *pod {
				p := w.addPod(version, badBuilds["fails a busy route"])
				require.NoError(t, p.reg.Override(observed))
				return p
			}
			w.until(2*time.Minute, "it is complete", d.isComplete)
		},
		"the old replicas are overloaded": func(_ *testing.T, w *world) {
			w.setPatience(time.Second)
			for _, p := range w.pods {
				p.capacity = 8
			}
			w.pass(20 * time.Second)
			a, b := w.addPod("new", answersQuickly), w.addPod("new", answersQuickly)
			w.until(5*time.Second, "both serve", func() bool { return a.reg.IsReady() && b.reg.IsReady() })
		},
		"every old replica has gone": func(t *testing.T, w *world) {
			d := w.deploy(3, exampleStrategy, "bad", w.build(badBuilds["fails a busy route"]))
			w.pass(time.Minute)
			w.everySecond = nil
			for _, p := range d.pods(false) {
				p.delete()
			}
			w.pass(55 * time.Second)
			assert.Empty(t, w.ready)
			w.until(30*time.Second, "the bad version serves", func() bool { return len(w.ready) == 2 })
		},
	} {
		t.Run(name, func(t *testing.T) { inWorlds(t, []int{3}, scene) })
	}
}

func TestAnOverruledVersionStaysWhenTheCheckIsEnforcedAgain(t *testing.T) {
	for _, mode := range []string{"observe", "off"} {
		t.Run(mode, func(t *testing.T) {
			inWorlds(t, []int{3}, func(t *testing.T, w *world) {
				d := w.deploy(3, exampleStrategy, "new", w.build(badBuilds["fails a busy route"]))
				w.pass(time.Minute)
				setMode(t, mode, w.pods...)
				d.start = func(version string) *pod {
					p := w.addPod(version, badBuilds["fails a busy route"])
					setMode(t, mode, p)
					return p
				}
				w.until(time.Minute, "it is complete", d.isComplete)

				setMode(t, "enforce", w.pods...)
				for range 90 {
					w.pass(time.Second)
					require.Len(t, w.ready, 3)
				}
			})
		})
	}
}

func TestAVerdictStandsIfItIsEnforcedAgainWhileTheOldVersionServes(t *testing.T) {
	inWorlds(t, []int{3}, func(t *testing.T, w *world) {
		d := w.deploy(3, exampleStrategy, "new", w.build(badBuilds["fails a busy route"]))
		w.pass(time.Minute)
		w.everySecond = nil
		setMode(t, "observe", w.pods...)
		w.pass(5 * time.Second)
		setMode(t, "enforce", w.pods...)
		w.pass(30 * time.Second)
		assert.ElementsMatch(t, d.pods(false), w.ready)

		for _, p := range d.pods(false) {
			p.delete()
		}
		w.pass(30 * time.Second)
		for _, p := range d.pods(true) {
			assert.Equal(t, "bad version", p.result("rollout").Reason)
		}
	})
}

// setMode gives the check "rollout" a mode, as an edit of the ConfigMap does.
func setMode(t *testing.T, mode string, pods ...*pod) {
	for _, p := range pods {
		require.NoError(t, p.reg.Override(map[string]string{"HEALTH_ROLLOUT_MODE": mode}))
	}
}

func TestAReplicaOnTrialDoesNotSayThatItWaits(t *testing.T) {
	inWorlds(t, []int{3}, func(t *testing.T, w *world) {
		p := w.addPod("new", answersQuickly)
		w.until(10*time.Second, "it is on trial", p.reg.IsReady)
		assert.EqualError(t, p.result("rollout").Err, "version new is being compared with version old")
	})
}

func TestAFirstDeploymentIsReadyAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3, 0)
		w.until(time.Second, "all are ready", func() bool {
			return w.pods[0].reg.IsReady() && w.pods[1].reg.IsReady() && w.pods[2].reg.IsReady()
		})
	})
}

func TestARolloutFromReplicasThatTellNoVersionCompletes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3, 0)
		w.pass(time.Minute)
		w.until(time.Minute, "no pod tells a version", w.deploy(3, exampleStrategy, "", w.build(answersQuickly)).isComplete)
		w.pass(time.Minute)
		w.until(25*time.Second, "it is complete", w.deploy(3, exampleStrategy, "first", w.build(answersQuickly)).isComplete)

		w.pass(35 * time.Second) // The name server lists the new pods.
		d := w.deploy(3, exampleStrategy, "second", w.build(failsEverything))
		w.pass(5 * time.Minute)
		assert.Len(t, d.pods(false), 2, "the next one is judged")
	})
}

func TestABlueGreenDeploymentCompletes(t *testing.T) {
	inWorlds(t, []int{3}, func(t *testing.T, w *world) {
		for i, c := range w.clients {
			c.pinned = w.pods[i%3]
		}
		green := []*pod{w.addPod("green", answersQuickly), w.addPod("green", answersQuickly), w.addPod("green", answersQuickly)}
		took := w.until(200*time.Second, "all are ready", func() bool {
			return green[0].reg.IsReady() && green[1].reg.IsReady() && green[2].reg.IsReady()
		})
		assert.Greater(t, took, 170*time.Second)
	})
}

func TestNoGoodRolloutIsStopped(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	rollouts := uint64(24)
	if *full {
		rollouts = 1000
	}
	for seed := range rollouts {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { rollOutAGoodBuild(t, seed) })
		})
	}
}

// rollOutAGoodBuild has cold starts, a new route, and an outage that begins or ends meanwhile.
func rollOutAGoodBuild(t *testing.T, seed uint64) {
	replicas := []int{2, 3, 3, 5, 8}[seed%5]
	w := newWorld(t, replicas, seed)
	sometimes := func() bool { return w.rng.IntN(2) == 0 }
	if sometimes() {
		w.keepConnections(4 + w.rng.IntN(40))
	}
	if sometimes() {
		w.addClient(&client{rate: 10, routes: []string{"GET /new"}})
	}

	// Each pod notices the outage's beginning and its end up to three seconds late.
	began := time.Now().Add(time.Duration(50+w.rng.IntN(60)) * time.Second)
	ended := began.Add(time.Duration(w.rng.IntN(60)) * time.Second)
	hasOutage, isCold := sometimes(), sometimes()
	serve := func(p *pod, c call) reply {
		r := unevenRoutes(p, c)
		lag := time.Duration(p.probePhase) * 3 * tick / 2
		r.fails = r.fails || hasOutage && time.Since(began) > lag && time.Since(ended) < lag
		r.refuses = strings.HasSuffix(c.route, "/new") && p.version == "old"
		if isCold && p.version == "new" {
			r.after += warmsUp(true)(p, c).after - quick
		}
		return r
	}
	w.setHandlers(serve)
	w.pass(75 * time.Second)

	d := w.deploy(replicas, []strategy{exampleStrategy, defaultStrategy}[w.rng.IntN(2)], "new", w.build(serve))
	w.until(5*time.Minute, "it is complete", func() bool {
		for _, p := range w.pods {
			require.NotEqual(t, "bad version", p.result("rollout").Reason, "%v, %v after the outage began, and %v after it ended, with %d served",
				p.result("rollout").Err, time.Since(began), time.Since(ended), p.served)
		}
		return d.isComplete()
	})
}

func TestAPodThatCannotReachTheOldOnesReleasesNothing(t *testing.T) {
	for name, silence := range map[string]time.Duration{"for a moment": 5 * time.Second, "for minutes": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			inWorlds(t, []int{3}, func(t *testing.T, w *world) {
				d := w.deploy(3, exampleStrategy, "bad", w.build(failsEverything))
				w.pass(40 * time.Second)
				w.everySecond = nil
				siblings := d.pods(true)

				stray := w.newPod("bad", failsEverything)
				stray.isDeaf.Store(true)
				stray.reg.Start()
				w.pass(silence)
				assert.Equal(t, silence > time.Minute, stray.reg.IsReady())
				stray.isDeaf.Store(false)
				w.pass(time.Minute)
				for _, p := range siblings[1:] {
					assert.Equal(t, "bad version", p.result("rollout").Reason)
				}
			})
		})
	}
}
