package witness_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

var oneDep, twoDeps = []string{"etcd"}, []string{"etcd", "db"}

func TestAllDependenciesShareOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: twoDeps}).start(9)
		lose("etcd", c.members[:4]...)
		lose("db", c.members[4:8]...)
		for range 120 {
			elapse(time.Second)
			require.Zero(t, countLeft(c.members))
		}
		assert.EqualError(t, c.members[0].err("etcd"), "staying, since too few peers could take the traffic: 4 of 8 peers are not ready, or fail another check: down")

		for _, m := range c.members[2:6] {
			m.deps["etcd"].Pass()
			m.deps["db"].Pass()
		}
		elapse(time.Minute)
		assert.Equal(t, 4, countLeft(c.members), "two for each")
	})
}

func TestAPeerThatCannotTakeTrafficIsNoReasonToLeave(t *testing.T) {
	for name, disable := range map[string]func(*member){
		"draining":    func(m *member) { m.reg.Drain() },
		"maintenance": func(m *member) { _ = m.reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}) },
		"held back":   func(m *member) { m.load.Shut(nil) },
		"starting": func(m *member) {
			_ = m.reg.Register(health.Check{Name: "boot", Checker: new(health.Gate), Probes: health.Startup})
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := (&cluster{t: t, deps: oneDep}).start(3)
			disable(c.members[1])
			disable(c.members[2])
			lose("etcd", c.members[0])
			elapse(10 * time.Minute)
			assert.True(t, c.members[0].reg.IsReady(), name)
			assert.ErrorContains(t, c.members[0].err("etcd"), "2 of 2 peers are not ready", name)
			assert.NotErrorIs(t, c.members[0].err("etcd"), witness.ErrSharedOutage, "the dependency is not to blame")
		})
	}
}

func TestACheckThatIsNotEnforcedDoesNotDisableAPeer(t *testing.T) {
	for _, mode := range []string{"observe", "off"} {
		synctest.Test(t, func(t *testing.T) {
			c := (&cluster{t: t, deps: twoDeps}).start(3)
			lose("db", c.members...)
			elapse(10 * time.Second)
			for _, m := range c.members {
				require.NoError(t, m.reg.Override(map[string]string{"HEALTH_DB_MODE": mode}))
			}
			lose("etcd", c.members[0])
			elapse(time.Minute)
			assert.True(t, c.members[0].left(), mode)
		})
	}
}

func TestSilenceThatIsMuchOlderThanTheFailureSaysNothing(t *testing.T) {
	for lead, leaves := range map[time.Duration]bool{0: true, 40 * time.Second: true, 3 * time.Minute: false, 20 * time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			c := (&cluster{t: t, deps: oneDep}).start(3)
			last := c.members[0]
			last.zone.Store(1)
			elapse(lead)
			lose("etcd", last)
			elapse(10 * time.Minute)
			assert.Equal(t, leaves, last.left(), lead)
			assert.ErrorContains(t, last.err("etcd"), "2 of 2 peers are silent", lead)
		})
	}
}

func TestStayWhenSilent(t *testing.T) {
	for _, n := range []int{3, 100} {
		for _, stay := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				c := (&cluster{t: t, deps: oneDep, cfg: witness.Config{StayWhenSilent: stay}}).start(n)
				c.members[0].zone.Store(1)
				lose("etcd", c.members[0])
				elapse(leavesWithin)
				assert.Equal(t, stay, c.members[0].reg.IsReady(), n)

				c.members[0].zone.Store(0)
				elapse(leavesWithin)
				assert.True(t, c.members[0].left(), "peers that pass still count")
			})
		}
	}
}

func TestAPeerThatHasStoppedLookingDoesNotVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep}).start(5)
		lose("etcd", c.members[2:]...)
		elapse(10 * time.Second)
		for _, m := range c.members[2:] {
			m.reg.Pause()
		}
		elapse(time.Hour)
		lose("etcd", c.members[0])
		elapse(time.Minute)
		assert.EqualError(t, c.members[0].reg.Err(0), "etcd: cut off: 1 of 1 peers pass: down")
	})
}

func TestOnePausedPeerDoesNotDelayALargeFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep}).start(12)
		for _, m := range c.members[8:] { // so every first sample has one
			m.reg.Pause()
		}
		lose("etcd", c.members[0])
		elapse(leavesWithin)
		assert.True(t, c.members[0].left())
	})
}

func TestSlowPeersStillVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep}).start(5)
		for _, m := range c.members {
			require.NoError(t, m.reg.Override(map[string]string{"HEALTH_ETCD_INTERVAL": "10m"}))
		}
		lose("etcd", c.members[1:]...)
		elapse(25 * time.Minute) // all have noticed
		for range 300 {
			elapse(time.Minute)
			require.Zero(t, countLeft(c.members))
		}
	})
}

func TestAFaultThatBecomesEveryonesIsSharedWithinTwoRounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep, cfg: witness.Config{SettleAfter: time.Hour}}).start(100)
		lose("etcd", c.members[:25]...)
		elapse(25 * time.Second)
		lose("etcd", c.members...)
		elapse(5 * time.Second) // all have noticed
		before := make([]int64, 25)
		for i := range before {
			before[i] = c.members[i].requests.Load()
		}
		for range 200 {
			elapse(100 * time.Millisecond)
			for i, m := range c.members[:25] {
				if m.requests.Load()-before[i] > 64 {
					require.ErrorIs(t, m.err("etcd"), witness.ErrSharedOutage)
				}
			}
		}
		for _, m := range c.members {
			require.ErrorIs(t, m.err("etcd"), witness.ErrSharedOutage)
		}
	})
}

func TestOneRoundServesEveryCheckAtAnyPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: []string{"a", "b", "c"}}).start(80)
		m := c.members[0]
		require.NoError(t, m.reg.Override(map[string]string{"HEALTH_A_INTERVAL": "50ms", "HEALTH_B_INTERVAL": "50ms", "HEALTH_C_INTERVAL": "1s"}))
		m.requests.Store(0)
		elapse(5 * time.Minute)
		assert.LessOrEqual(t, m.requests.Swap(0), int64(30), "one in 10s while healthy")

		for _, dep := range c.deps {
			lose(dep, c.members[:55]...)
		}
		for second := range int64(60) {
			elapse(time.Second)
			require.LessOrEqual(t, m.requests.Load(), 8*(second+2))
		}
		for _, dep := range c.deps {
			assert.ErrorIs(t, m.err(dep), witness.ErrSharedOutage)
		}
	})
}

func TestACheckThatPeersLackGetsNoVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep}).start(4)
		c.deps = twoDeps
		updated := c.replace(0)
		updated.reg.Start()
		elapse(time.Second)
		lose("db", updated)
		elapse(5 * time.Minute)
		assert.ErrorContains(t, updated.err("db"), "no evidence yet of whose fault: 3 of 3 peers answered, 0 with a fresh result")

		updated.deps["db"].Pass()
		lose("etcd", updated, c.members[1])
		elapse(time.Minute)
		assert.Equal(t, 2, countLeft(c.members), "the one that all have gets its votes, both ways")
	})
}

func TestTheReplyKeepsItsFields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: twoDeps, cfg: witness.Config{Name: "app"}}).start(1)
		m := c.members[0]
		lose("db", m)
		require.NoError(t, m.reg.Refresh(t.Context()))
		elapse(time.Microsecond)
		w, err := m.RoundTrip(request("http://r1"))
		require.NoError(t, err)
		defer w.Body.Close()
		var got map[string]json.RawMessage
		require.NoError(t, json.NewDecoder(w.Body).Decode(&got))
		delete(got, "id")
		text, err := json.Marshal(got)
		require.NoError(t, err)
		assert.JSONEq(t, `{"version":1,"name":"app","result":"fail","ageNanos":1000,"everPassed":true,"able":false,"checks":{
			"etcd":{"result":"pass","ageNanos":1000,"everPassed":true},"db":{"result":"fail","ageNanos":1000,"everPassed":true}}}`, string(text))
	})
}

func TestFleetMistakesAreErrors(t *testing.T) {
	_, err := witness.NewFleet(nil, witness.Config{Peers: witness.Static()})
	for _, want := range []string{"registry is nil", "at least one URL"} {
		assert.ErrorContains(t, err, want)
	}
	reg := healthtest.New(t)
	fleet, err := witness.NewFleet(reg, witness.Config{Name: strings.Repeat("<", 128), Peers: witness.Static("http://127.0.0.1:1")})
	require.NoError(t, err)
	guard := func(name string, inner health.Checker) error {
		return reg.Register(health.Check{Name: fmt.Sprint("c", len(reg.Report(0).Checks)), Checker: fleet.Guard(name, inner)})
	}
	assert.ErrorContains(t, guard("a", nil), "inner checker is nil")
	assert.ErrorContains(t, guard("a b", new(health.Gate)), `the name "a b" must be`)
	assert.ErrorContains(t, guard("b", invalid{}), "inner mistake")
	assert.NoError(t, guard("a", new(health.Gate)))
	assert.ErrorContains(t, guard("a", new(health.Gate)), `"a" is guarded already`)
	for i := 0; err == nil; i++ {
		err = guard(fmt.Sprint("dependency-", i), new(health.Gate))
	}
	assert.ErrorContains(t, err, "would not fit")
	assert.Less(t, ask(fleet, "GET", "").Body.Len(), 4096)
}

func TestALateAnswerIsNotSilence(t *testing.T) {
	for _, n := range []int{5, 100} {
		synctest.Test(t, func(t *testing.T) {
			c := (&cluster{t: t, deps: oneDep}).start(n)
			c.delay.Store(int64(2100 * time.Millisecond))
			lose("etcd", c.members...)
			for range 300 {
				elapse(time.Second)
				require.Zero(t, countLeft(c.members))
			}
			if n == 5 {
				assert.ErrorIs(t, c.members[0].err("etcd"), witness.ErrSharedOutage, "the late answers count")
			}
			c.delay.Store(0)
			elapse(10 * time.Second)
		})
	}
}

func TestOtherTroubleInTheFleetHidesNoReplicaThatIsCutOff(t *testing.T) {
	for name, trouble := range map[string]func(*cluster){
		"another dependency is down for all": func(c *cluster) { lose("db", c.members...) },
		"a peer is in maintenance": func(c *cluster) {
			require.NoError(t, c.members[1].reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := (&cluster{t: t, deps: twoDeps}).start(3)
			trouble(c)
			elapse(time.Minute)
			lose("etcd", c.members[0])
			elapse(leavesWithin)
			assert.True(t, c.members[0].left(), name)
			assert.Equal(t, 1, countLeft(c.members), name)
		})
	}
}

func TestRefusedCredentialsAreExcusedOnlyIfThePeersHaveThemToo(t *testing.T) {
	refused := health.WithReason(errDown, "credentials refused")
	for theirs, leaves := range map[error]bool{errDown: true, refused: false} {
		synctest.Test(t, func(t *testing.T) {
			c := (&cluster{t: t, deps: oneDep, stateless: true}).start(3)
			for _, m := range c.members {
				m.deps["etcd"].Fail(theirs)
			}
			c.members[0].deps["etcd"].Fail(refused)
			elapse(5 * time.Minute)
			assert.Equal(t, leaves, c.members[0].left())
			assert.Equal(t, 2, countReady(c.members[1:]))
		})
	}
}

func TestAReplicaThatHasOnlyEverFailedBesideHealthyPeersIsNotExcusedByTheirOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep, stateless: true}).start(3)
		misconfigured := c.renewBroken(0)
		elapse(time.Minute)
		lose("etcd", c.members...)
		for range 120 {
			elapse(time.Second)
			require.False(t, misconfigured.reg.IsReady())
		}
	})
}
