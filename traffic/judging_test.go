package traffic_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func failsShare(share float64) handler {
	return func(p *pod, _ call) reply { return reply{after: quick, fails: p.w.rng.Float64() < share} }
}

func (w *world) setHandlers(h handler) {
	for _, p := range w.pods {
		p.handler = h
	}
}

func (w *world) setPatience(d time.Duration) {
	for _, c := range w.clients {
		c.patience = d
	}
}

func (p *pod) view() string {
	recorder, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/witness?fleet", nil)
	req.Header.Set("Authorization", "Bearer secret")
	p.fleet.ServeHTTP(recorder, req)
	return recorder.Body.String()
}

func TestAReplicaThatIsClearlyWorseLeavesInTime(t *testing.T) {
	for name, tc := range map[string]struct {
		handler      handler
		patience     time.Duration
		within       time.Duration
		reason, text string
	}{
		"it fails everything":    {failsEverything, 0, 10 * time.Second, "requests fail only here", `(GET /items|POST /orders): \d+ of \d+ requests fail here \(status 500\), and 0 of \d+ at the peers`},
		"it fails 30%":           {failsShare(0.3), 0, 30 * time.Second, "requests fail only here", "status 500"},
		"it is 20 times slower":  {answersAfter(20 * quick), 0, 30 * time.Second, "slow only here", `requests take up to about 4\d\dms here, and requests take up to about 2\dms at the peers`},
		"it answers in seconds":  {answersAfter(3500 * time.Millisecond), 0, 30 * time.Second, "slow only here", `about [34]\.\ds here`},
		"its clients give up":    {answersAfter(time.Hour), 200 * time.Millisecond, 15 * time.Second, "slow only here", "clients give up here"},
		"its handlers never end": {answersAfter(never), 200 * time.Millisecond, 15 * time.Second, "slow only here", "requests hang here"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorlds(t, []int{2, 4, 12}, func(t *testing.T, w *world) {
				p := w.pods[0]
				p.handler = tc.handler
				w.setPatience(tc.patience)
				t.Log("out after", w.until(tc.within, "it has left", p.hasLeft))
				assert.Equal(t, tc.reason, p.result("traffic").Reason)
				assert.Regexp(t, tc.text, p.result("traffic").Err.Error())
				assert.Regexp(t, `\[-\]pod-1 .*traffic fail: `+tc.reason+` \(.*`+tc.text, w.pods[1].view())
				w.pass(20 * time.Second)
				assert.True(t, p.hasLeft())
			})
		})
	}
}

func TestAFaultOfTenMinutesCostsUnderThreeInAHundredRequests(t *testing.T) {
	for _, keeps := range []bool{false, true} {
		inWorlds(t, []int{4}, func(t *testing.T, w *world) {
			if keeps {
				w.keepConnections(40)
				w.pass(5 * time.Second)
			}
			p := w.pods[0]
			p.handler = failsEverything
			lost, _ := w.measure(func() { w.pass(10 * time.Minute) })
			t.Logf("%.1f%% lost", 100*lost)
			assert.Less(t, lost, 0.03)

			p.handler = answersQuickly
			w.until(6*time.Minute, "it is back", p.reg.IsReady)
			before := p.served
			w.until(2*time.Minute, "it has clients again", func() bool { return p.served > before+100 })
		})
	}
}

func TestAFarZoneIsNoFault(t *testing.T) {
	inWorlds(t, []int{3}, func(t *testing.T, w *world) {
		w.setHandlers(func(p *pod, _ call) reply {
			usual := time.Duration(p.w.rng.ExpFloat64() * float64(quick))
			if p == w.pods[0] {
				usual *= 8
			}
			return reply{after: usual}
		})
		w.pass(10 * time.Minute)
		assert.Zero(t, w.timesOut())
	})
}

func TestAnOverloadRemovesNobodyAndShows(t *testing.T) {
	for _, patience := range []time.Duration{200 * time.Millisecond, 10 * time.Second} {
		inWorlds(t, []int{2, 4}, func(t *testing.T, w *world) {
			w.setPatience(patience)
			for i, p := range w.pods {
				p.capacity = 10 + 2*float64(i)
			}
			w.pass(5 * time.Minute)
			assert.Zero(t, w.timesOut())
			res := w.pods[0].result("traffic")
			assert.Equal(t, "slow", res.Reason, res.Err)
			assert.Equal(t, health.OutcomeExcused, health.OutcomeOf(res.Err))
		})
	}
}

func TestARouteThatFailsEverywhereShows(t *testing.T) {
	inWorlds(t, []int{3}, func(t *testing.T, w *world) {
		w.addClient(&client{rate: 3, routes: []string{"/shop.Orders/Refund"}})
		w.setHandlers(func(_ *pod, c call) reply { return reply{after: quick, fails: c.route == "/shop.Orders/Refund"} })
		w.pass(time.Minute)
		for _, p := range w.pods {
			assert.ErrorContains(t, p.result("traffic").Err, "/shop.Orders/Refund")
		}
		assert.Zero(t, w.timesOut())
	})
}

func TestOneOddClientRemovesNobody(t *testing.T) {
	for name, tc := range map[string]struct {
		route    string
		patience time.Duration
		reply    reply
	}{
		"long polls":               {"GET /poll", time.Minute, reply{after: 40 * time.Second}},
		"reports":                  {"GET /report", 0, reply{after: 7 * time.Second}},
		"calls that get 501":       {"PUT /items", 0, reply{fails: true}},
		"it gives up early":        {"GET /items", 300 * time.Millisecond, reply{after: time.Second}},
		"it fails on a busy route": {"GET /items", 0, reply{fails: true}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorlds(t, []int{3}, func(t *testing.T, w *world) {
				odd := w.addClient(&client{rate: 40, routes: []string{tc.route}, patience: tc.patience, pinned: w.pods[0]})
				broken := false
				w.setHandlers(func(p *pod, c call) reply {
					if c.client == odd {
						return tc.reply
					}
					return reply{after: quick, fails: broken && p == w.pods[1]}
				})
				w.pass(5 * time.Minute)
				assert.Zero(t, w.timesOut())

				broken = true
				w.until(15*time.Second, "a peer that breaks leaves all the same", w.pods[1].hasLeft)
			})
		})
	}
}

// warmsUp is slow until it has served 2,400 requests, which takes two minutes.
func warmsUp(gradually bool) handler {
	return func(p *pod, _ call) reply {
		cold := max(1-float64(p.served)/2400, 0)
		if !gradually && cold > 0 {
			cold = 1
		}
		return reply{after: quick + time.Duration(cold*float64(40*quick))}
	}
}

func TestAColdReplicaGetsTheRequestsThatItNeeds(t *testing.T) {
	for _, gradually := range []bool{true, false} {
		inWorlds(t, []int{3}, func(t *testing.T, w *world) {
			w.pods[0].delete()
			cold := w.addPod("old", warmsUp(gradually))
			w.pass(time.Minute)
			assert.Equal(t, "warming up", cold.result("traffic").Reason)
			w.until(80*time.Second, "it is warm", func() bool { return cold.served >= 2400 })
			assert.Zero(t, cold.timesOut)

			w.pods[0].delete()
			slow := w.addPod("old", answersAfter(40*quick))
			w.until(10*time.Second, "it serves", slow.reg.IsReady)
			w.until(3*time.Minute, "one that does not improve has left", slow.hasLeft)
		})
	}
}

func TestATenantThatFailsEverywhereLosesNoMoreThanWithoutUs(t *testing.T) {
	inWorlds(t, []int{4}, func(t *testing.T, w *world) {
		for _, p := range w.pods {
			p.capacity = 200
		}
		tenant := w.addClient(&client{rate: 140, routes: []string{"GET /items"}, keeps: true})
		for _, c := range w.clients {
			c.addr = "192.0.2.1:5000" // All come through one proxy.
		}
		w.setHandlers(func(_ *pod, c call) reply { return reply{after: quick, fails: c.client == tenant} })
		lost, _ := w.measure(func() { w.pass(10 * time.Minute) })
		t.Logf("%.1f%% lost; out %d times", 100*lost, w.timesOut())
		assert.InDelta(t, 140.0/220, lost, 0.01)
		assert.LessOrEqual(t, w.timesOut(), 8)
	})
}

func TestOtherTroubleInTheFleetHidesNoBrokenReplica(t *testing.T) {
	for name, trouble := range map[string]func(*world){
		"the database is down for all": func(w *world) { w.setDatabase(true) },
		"and one route fails with it": func(w *world) {
			w.setDatabase(true)
			w.setHandlers(func(_ *pod, c call) reply { return reply{after: quick, fails: c.route == "POST /orders"} })
		},
		"a peer is in maintenance": func(w *world) {
			require.NoError(t, w.pods[1].reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorlds(t, []int{3}, func(t *testing.T, w *world) {
				trouble(w)
				w.pass(time.Minute)
				p := w.pods[0]
				p.handler = failsEverything
				w.until(15*time.Second, "the broken one has left", p.hasLeft)
				before := p.served
				_, _ = w.measure(func() { w.pass(10 * time.Minute) })
				assert.Less(t, float64(p.served-before)/float64(w.sent), 0.04)
				assert.Equal(t, p.timesOut, w.timesOut())
			})
		})
	}
}

func TestAFaultSoonAfterASharedOutageIsNotTakenForItsEnd(t *testing.T) {
	inWorlds(t, []int{3, 12}, func(t *testing.T, w *world) {
		healthy := w.pods[0].handler
		w.pass(time.Minute)
		w.setHandlers(failsEverything)
		w.pass(45 * time.Second)
		w.setHandlers(healthy)
		w.pass(8 * time.Second)
		require.Zero(t, w.timesOut())

		p := w.pods[0]
		p.handler = failsEverything
		w.until(10*time.Second, "the broken one has left", p.hasLeft)
	})
}

func TestAReplicaThatMustStayShowsInTheView(t *testing.T) {
	inWorlds(t, []int{3}, func(t *testing.T, w *world) {
		assert.NotContains(t, w.pods[1].view(), "[!]")
		w.setHandlers(failsEverything)
		w.pass(15 * time.Second)
		assert.Regexp(t, `\[!\]pod-1 .*traffic warn: shared outage \(\d+ of this replica's`, w.pods[1].view())
	})
}

func TestAReplicaThatHasLeftForItsDatabaseReturnsWithIt(t *testing.T) {
	inWorlds(t, []int{3}, func(t *testing.T, w *world) {
		p := w.pods[0]
		p.db.Fail(errBroken)
		p.handler = failsEverything
		w.pass(12 * time.Second)
		assert.True(t, p.hasLeft(), "grace is for the check of the database, and not for requests that fail")
		p.db.Pass()
		p.handler = answersQuickly
		w.until(8*time.Second, "it is back", p.reg.IsReady)
	})
}

func TestHandlersThatNeverReturnCauseARestartOfOneReplicaAtATime(t *testing.T) {
	isDead := func(p *pod) bool { return !p.reg.IsLive() }
	for name, tc := range map[string]struct {
		fault    func(*world)
		restarts bool
	}{
		"one replica":   {func(w *world) { w.pods[0].handler = answersAfter(never) }, true},
		"two replicas":  {func(w *world) { w.pods[0].handler, w.pods[1].handler = answersAfter(never), answersAfter(never) }, true},
		"every replica": {func(w *world) { w.setHandlers(answersAfter(never)) }, false},
		"they return":   {func(w *world) { w.pods[0].handler = answersAfter(time.Hour) }, false},
		"its database is down": {func(w *world) {
			w.pods[0].handler = answersAfter(never)
			w.pods[0].db.Fail(errBroken)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorlds(t, []int{8}, func(t *testing.T, w *world) {
				tc.fault(w)
				w.pass(2 * time.Minute)
				assert.False(t, slices.ContainsFunc(w.pods, isDead))
				w.pass(2 * time.Minute)
				dead := slices.DeleteFunc(slices.Clone(w.pods), func(p *pod) bool { return !isDead(p) })
				if !tc.restarts {
					assert.Empty(t, dead)
					return
				}
				require.Len(t, dead, 1)
				assert.Equal(t, "handlers are stuck", dead[0].result("handlers").Reason)
			})
		})
	}
}

// A nuisance is something that happens to healthy replicas for a while.
var nuisances = []func(w *world, p *pod) (end func()){
	func(w *world, p *pod) func() { // One client makes long polls or slow reports, or calls that fail.
		kind := w.rng.IntN(4)
		odd := w.addClient(&client{rate: 30, routes: []string{[]string{"GET /poll", "GET /report", "PUT /items", "GET /items"}[kind]}, pinned: p, patience: time.Minute})
		usual := p.handler
		p.handler = func(p *pod, c call) reply {
			if c.client != odd {
				return usual(p, c)
			}
			return []reply{{after: 30 * time.Second}, {after: 7 * time.Second}, {fails: true}, {after: time.Second}}[kind]
		}
		return func() { w.clients, p.handler = w.clients[:len(w.clients)-1], usual }
	},
	func(w *world, p *pod) func() { // One replica gets most of a slow route.
		w.addClient(&client{rate: 30, routes: []string{"GET /search"}, pinned: p})
		w.addClient(&client{rate: float64(len(w.pods)), routes: []string{"GET /search"}})
		return func() { w.clients = w.clients[:len(w.clients)-2] }
	},
	func(w *world, p *pod) func() { // The collector stops one replica for up to three seconds, again and again.
		usual, began := p.handler, time.Now()
		pause := time.Duration(w.rng.Int64N(int64(3 * time.Second)))
		p.handler = func(p *pod, c call) reply {
			r := usual(p, c)
			r.after += max(pause-time.Since(began)%time.Minute, 0)
			return r
		}
		return func() { p.handler = usual }
	},
	func(w *world, p *pod) func() { // A replica is replaced by a cold one.
		p.delete()
		w.addPod("old", func(p *pod, c call) reply {
			r := unevenRoutes(p, c)
			r.after += warmsUp(true)(p, c).after - quick
			return r
		})
		return func() {}
	},
	func(w *world, _ *pod) func() { // The fleet is overloaded, and never evenly.
		for _, p := range w.pods {
			p.capacity = 8 + 8*w.rng.Float64()
		}
		w.setPatience([]time.Duration{300 * time.Millisecond, 2 * time.Second, 0}[w.rng.IntN(3)])
		return func() {
			for _, p := range w.pods {
				p.capacity = 0
			}
			w.setPatience(0)
		}
	},
}

func unevenRoutes(p *pod, c call) reply {
	usual := map[string]time.Duration{"GET /items": quick / 2, "POST /orders": 2 * quick, "GET /search": 30 * quick}[c.route]
	return reply{after: time.Duration((0.5 + p.w.rng.ExpFloat64()/2) * float64(usual)), fails: p.w.rng.IntN(200) == 0}
}

func TestNoHealthyReplicaIsRemoved(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	plan := map[int]time.Duration{2: time.Hour, 5: 30 * time.Minute}
	if *full {
		plan = map[int]time.Duration{2: 24 * time.Hour, 3: 24 * time.Hour, 5: 24 * time.Hour, 12: 6 * time.Hour, 100: time.Hour, 1000: 10 * time.Minute}
	}
	for n, length := range plan {
		t.Run(fmt.Sprint(n, " replicas for ", length), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, n, 1)
				w.setHandlers(unevenRoutes)
				w.pass(75 * time.Second)
				for began, i := time.Now(), 0; time.Since(began) < length; i++ {
					kind := w.rng.IntN(len(nuisances))
					if i < len(nuisances) {
						kind = len(nuisances) - 1 - i
					}
					end := nuisances[kind](w, w.pods[w.rng.IntN(len(w.pods))])
					w.pass(min(length/8, time.Duration(30+w.rng.IntN(200))*time.Second))
					end()
					w.pass(time.Duration(10+w.rng.IntN(60)) * time.Second)
					require.Zero(t, w.timesOut(), "after nuisance %d, %v in", kind, time.Since(began))
				}
			})
		})
	}
}
