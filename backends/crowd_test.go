package backends_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/backends"
)

// A crowd is many peers. Each holds "common", and a model that it shares with two others.
type crowd struct {
	*backends.Peers
	addrs  []string
	fates  map[string]*atomic.Int32
	probes atomic.Int64
}

func modelOf(peer int) string { return fmt.Sprint("model-", peer/3) }

func crowdHoldings(addrs []string) holdings {
	all := holdings{}
	for i, addr := range addrs {
		all[addr] = list(modelOf(i), "common")
	}
	return all
}

func newCrowd(t *testing.T, size int) *crowd {
	c := &crowd{addrs: many(size), fates: map[string]*atomic.Int32{}}
	for _, addr := range c.addrs {
		c.fates[addr] = new(atomic.Int32)
	}
	var err error
	c.Peers, err = backends.NewPeers(backends.PeersConfig{Probe: c.probe})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	require.NoError(t, c.Follow(crowdHoldings(c.addrs)))
	time.Sleep(time.Second)
	return c
}

func (c *crowd) probe(ctx context.Context, addr string) error {
	c.probes.Add(1)
	switch c.fateOf(addr) {
	case refusing:
		return errRefused
	case silent:
		<-ctx.Done()
		return ctx.Err()
	default:
		return nil
	}
}

func (c *crowd) fateOf(addr string) fate   { return fate(c.fates[addr].Load()) }
func (c *crowd) setFate(peer int, to fate) { c.fates[c.addrs[peer]].Store(int32(to)) }

// send makes a request every millisecond for each of the things wanted. It returns how
// long it was until the last one went to a dead peer, and which peers got any.
func (c *crowd) send(d time.Duration, wanted ...string) (lastLoss time.Duration, used map[string]bool) {
	used = map[string]bool{}
	for start := time.Now(); time.Since(start) < d; time.Sleep(time.Millisecond) {
		for _, what := range wanted {
			addr, ok := c.Pick(what)
			used[addr] = true
			if !ok || c.fateOf(addr) != alive {
				lastLoss = time.Since(start)
			}
		}
	}
	return lastLoss, used
}

func TestProbesDoNotMultiplyWithThePeers(t *testing.T) {
	for _, size := range []int{100, 1000, 3000} {
		synctest.Test(t, func(t *testing.T) {
			c := newCrowd(t, size)
			perSecond := func(during func()) float64 {
				start, before := time.Now(), c.probes.Load()
				during()
				return float64(c.probes.Load()-before) / time.Since(start).Seconds()
			}
			assert.InDelta(t, 320, perSecond(func() { time.Sleep(5 * time.Second) }), 5, "%d idle peers", size)
			assert.InDelta(t, 320, perSecond(func() { c.send(5*time.Second, "common") }), 5, "%d busy peers", size)
		})
	}
}

func TestPeersThatComeAndGoCauseFewMoreProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 1000)
		before := c.probes.Load()
		for second := range 60 {
			for peer := range 300 {
				c.setFate(peer, []fate{refusing, alive}[(second+peer)%2])
			}
			time.Sleep(time.Second)
		}
		assert.LessOrEqual(t, (c.probes.Load()-before)/60, int64(410))
	})
}

func TestABusyPeerInACrowdIsLeftAndTakenBackPromptly(t *testing.T) {
	const peer = 500
	for death, within := range map[fate]time.Duration{refusing: 250 * time.Millisecond, silent: 1250 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			c := newCrowd(t, 1000)
			c.send(time.Second, "common", modelOf(peer))
			c.setFate(peer, death)
			lastLoss, _ := c.send(5*time.Second, "common", modelOf(peer))
			assert.LessOrEqual(t, lastLoss, within)

			c.setFate(peer, alive)
			_, used := c.send(within+50*time.Millisecond, "common", modelOf(peer))
			assert.True(t, used[c.addrs[peer]])
		})
	}
}

func TestAnIdlePeerInACrowdIsStillProbed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, 1000)
		var others []string
		for peer := 3; peer < 600; peer += 3 {
			others = append(others, modelOf(peer))
		}
		c.setFate(0, refusing)
		c.send(7*time.Second, others...)
		_, used := c.send(40*time.Millisecond, modelOf(0))
		assert.NotContains(t, used, c.addrs[0])
	})
}

func TestAZoneThatDiesIsLeftAtOnce(t *testing.T) {
	for death, within := range map[fate]time.Duration{refusing: 500 * time.Millisecond, silent: 2500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			c := newCrowd(t, 1000)
			for peer := 0; peer < 999; peer += 3 {
				c.setFate(peer, death)
			}
			lastLoss, used := c.send(20*time.Second, "common", "common")
			t.Logf("the last request was lost after %v", lastLoss)
			assert.LessOrEqual(t, lastLoss, within)
			for _, addr := range c.addrs {
				require.True(t, used[addr] || c.fateOf(addr) != alive, "%s works, and got no request", addr)
			}
		})
	}
}

// benchmarkFollow gives peers two lists in turn.
func benchmarkFollow(b *testing.B, second func(addrs []string) holdings) {
	for _, n := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			var firstProbes sync.WaitGroup
			firstProbes.Add(n)
			pass := func(context.Context, string) error {
				firstProbes.Done()
				return nil
			}
			peers, err := backends.NewPeers(backends.PeersConfig{Interval: time.Hour, Probe: pass})
			require.NoError(b, err)
			defer peers.Close()
			this, next := crowdHoldings(many(n)), second(many(n))
			require.NoError(b, peers.Follow(next))
			firstProbes.Wait()
			for b.Loop() {
				require.NoError(b, peers.Follow(this))
				this, next = next, this
			}
		})
	}
}

func BenchmarkFollow(b *testing.B) {
	b.Run("no change", func(b *testing.B) { benchmarkFollow(b, crowdHoldings) })
	b.Run("one changes", func(b *testing.B) {
		benchmarkFollow(b, func(addrs []string) holdings {
			all := crowdHoldings(addrs)
			all[addrs[0]] = list("another")
			return all
		})
	})
	b.Run("all change", func(b *testing.B) {
		benchmarkFollow(b, func(addrs []string) holdings {
			all := holdings{}
			for i, addr := range addrs {
				all[addr] = list(modelOf(i+3), "common")
			}
			return all
		})
	})
}

// BenchmarkCompareLists is the floor for Follow: what it takes merely to see that two lists are equal.
func BenchmarkCompareLists(b *testing.B) {
	for _, n := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			this, next := crowdHoldings(many(n)), crowdHoldings(many(n))
			for b.Loop() {
				require.True(b, maps.EqualFunc(this, next, slices.Equal))
			}
		})
	}
}
