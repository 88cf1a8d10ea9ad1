package witness_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

// renewBroken replaces a member by one that cannot reach etcd.
func (c *cluster) renewBroken(i int) *member {
	m := c.replace(i)
	lose("etcd", m)
	m.reg.Start()
	return m
}

func TestSilenceFromAnOldListIsNoEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep, likeKubernetes: true}).start(3)
		old := c.members
		c.members = []*member{c.newMember(), c.newMember(), c.newMember()}
		c.relist()
		for _, m := range c.members {
			m.reg.Start()
			require.NoError(t, m.reg.Override(map[string]string{"HEALTH_ETCD_GRACE": "0"}))
		}
		elapse(time.Second) // they meet the old ones
		for _, m := range old {
			m.reg.Close()
			m.gone.Store(true)
		}
		elapse(6 * time.Second)
		lose("etcd", c.members...)
		for second := range 60 {
			elapse(time.Second)
			require.Equal(t, 3, countReady(c.members))
			if second == 10 {
				assert.ErrorContains(t, c.members[0].err("etcd"), "3 of 3 peers are silent, but their list lacks this replica")
			}
		}
		assert.ErrorIs(t, c.members[0].err("etcd"), witness.ErrSharedOutage)
	})
}

func TestTheLastSurvivorServes(t *testing.T) {
	for _, cutOffBefore := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := (&cluster{t: t, deps: oneDep, likeKubernetes: true}).start(3)
			survivor := c.members[0]
			if cutOffBefore {
				lose("etcd", survivor)
				elapse(5 * time.Minute)
			}
			lose("etcd", c.members...)
			c.members[1].zone.Store(deadZone)
			c.members[2].zone.Store(deadZone)
			elapse(5 * time.Minute)
			require.True(t, survivor.left())
			c.renewBroken(1)
			c.renewBroken(2)
			elapse(45 * time.Second)
			for range 300 {
				elapse(time.Second)
				require.True(t, survivor.reg.IsReady(), survivor.err("etcd"))
			}
		})
	}
}

func TestAFindingDoesNotOutliveALongPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep}).start(5)
		m := c.members[0]
		lose("etcd", m)
		elapse(5 * time.Minute)
		require.NoError(t, m.reg.Override(map[string]string{"HEALTH_ETCD_MODE": "off"}))
		elapse(time.Hour)
		lose("etcd", c.members...)
		elapse(time.Minute)
		require.NoError(t, m.reg.Override(nil))
		elapse(time.Minute)
		assert.ErrorIs(t, m.err("etcd"), witness.ErrSharedOutage)
	})
}

func TestTheChecksOfAGroupShareABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: twoDeps, grouped: true}).start(6)
		lose("etcd", c.members[:3]...)
		elapse(2 * time.Minute)
		require.Equal(t, 3, countReady(c.members))
		lose("db", c.members[3:]...)
		for range 300 {
			elapse(time.Second)
			require.GreaterOrEqual(t, countReady(c.members), 3)
		}
	})
}

func TestNewReplicasServeInASharedOutageIfTheyKeepNothing(t *testing.T) {
	for _, n := range []int{2, 3, 30} {
		for stateless, want := range map[bool]int{false: 0, true: n} {
			synctest.Test(t, func(t *testing.T) {
				c := (&cluster{t: t, deps: oneDep, stateless: stateless}).start(n)
				lose("etcd", c.members...)
				elapse(10 * time.Second)
				for i := range n - 1 {
					c.renewBroken(i)
				}
				elapse(30 * time.Second)
				require.Equal(t, max(want, 1), countReady(c.members), n)

				c.members[n-1].deps["etcd"].Pass()
				elapse(leavesWithin)
				assert.Equal(t, 1, countReady(c.members), "they leave when only they fail")
			})
		}
	}
}

func TestMisconfiguredReplicasNeverJoin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep, stateless: true}).start(7)
		lose("etcd", c.members[0]) // one has a fault of its own
		elapse(10 * time.Second)
		for i := 2; i < 7; i++ {
			c.renewBroken(i)
		}
		for range 3000 {
			elapse(100 * time.Millisecond)
			require.Zero(t, countReady(c.members[2:]))
		}
		assert.EqualError(t, c.members[2].err("etcd"), "down")
	})
}

func TestANameIsTakenOnlyWhileItIsRegistered(t *testing.T) {
	for _, started := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			reg := health.New(health.Config{Env: map[string]string{}, Logger: healthtest.New(t).Logger()})
			defer reg.Close()
			if started {
				reg.Start()
			}
			fleet, err := witness.NewFleet(reg, config(map[string]network{"a": says("a", "pass", 0, true)}))
			require.NoError(t, err)
			for i := range 200 {
				name := fmt.Sprint("dependency-", i/2)
				require.NoError(t, reg.Register(health.Check{Name: name, Checker: fleet.Guard(name, new(healthtest.Fake))}))
				elapse(time.Second)
				require.Equal(t, started, reg.IsReady())
				require.True(t, !started || ask(fleet, "GET", "").Body.Len() < 4096)
				reg.Unregister(name)
			}
			require.NoError(t, reg.Register(health.Check{Name: "db", Checker: fleet.Guard("db", new(healthtest.Fake))}))
			reg.Start()
			elapse(time.Second)
			assert.Regexp(t, `"checks":{"db":{"result":"pass"[^{]*$`, ask(fleet, "GET", "").Body.String())
		})
	}
}
