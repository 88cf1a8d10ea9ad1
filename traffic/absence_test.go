package traffic_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// fill multiplies the load, and gives each pod a capacity of which it uses that share.
func (w *world) fill(load, share float64) {
	w.multiplyLoad(load)
	for _, p := range w.pods {
		p.capacity = 20 * load / share
	}
}

// The slow replica costs no request while it stays. Without it, the queues of the others grow until they do.
func TestAFleetNearItsCapacityTakesASlowReplicaBack(t *testing.T) {
	for _, keeps := range []bool{false, true} {
		for _, tc := range []struct {
			load           float64 // It multiplies the usual twenty requests a second.
			slow, patience time.Duration
		}{{1, 4500 * time.Millisecond, 7 * time.Second}, {5, 1500 * time.Millisecond, 2 * time.Second}} {
			inWorlds(t, []int{4}, func(t *testing.T, w *world) {
				w.fill(tc.load, 0.9)
				if keeps { // So many connections spread evenly enough for a fleet this full.
					w.keepConnections(2000)
				}
				w.pass(90 * time.Second)
				w.setPatience(tc.patience)
				w.pods[0].handler = answersAfter(tc.slow)
				lost, _ := w.measure(func() { w.pass(10 * time.Minute) })
				t.Logf("%.2f%% lost; out %d times", 100*lost, w.timesOut())
				assert.Less(t, lost, 0.01)
				if tc.load > 1 { // At the lower rate the peers' own queues are so long that it is hardly ten times slower.
					assert.Positive(t, w.timesOut(), "it has tried leaving")
				}
			})
		}
	}
}

// None of the peers is ten times slower here, so none of their requests counts as slow.
func TestASlowReplicaReturnsIfClientsWaitLongerWithoutIt(t *testing.T) {
	for name, tc := range map[string]struct {
		ours, theirsWithoutUs time.Duration
		returns               bool
	}{
		"they wait longer":            {300 * time.Millisecond, 170 * time.Millisecond, true},
		"the peers are hardly slower": {300 * time.Millisecond, 80 * time.Millisecond, false},
		"it was far slower still":     {2 * time.Second, 170 * time.Millisecond, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorlds(t, []int{4}, func(t *testing.T, w *world) {
				p := w.pods[0]
				p.handler = answersAfter(tc.ours)
				w.until(30*time.Second, "it has left", p.hasLeft)
				for _, peer := range w.pods[1:] {
					peer.handler = answersAfter(tc.theirsWithoutUs)
				}
				w.pass(10 * time.Second)
				assert.Equal(t, tc.returns, p.reg.IsReady())
			})
		})
	}
}

func TestASlowReplicaStaysOutIfThePeersAreOnlyBusierWithoutIt(t *testing.T) {
	inWorlds(t, []int{4}, func(t *testing.T, w *world) {
		w.fill(5, 0.65) // Without it they are at 87%.
		w.pass(90 * time.Second)
		p := w.pods[0]
		p.handler = answersAfter(50 * quick)
		w.until(30*time.Second, "it has left", p.hasLeft)
		out := w.until(time.Minute, "it tries again", p.reg.IsReady)
		assert.GreaterOrEqual(t, out, 28*time.Second)
	})
}

// The clients that a returning replica asks for are placed by chance, and may be too many for somebody.
func TestAHealthyReplicaWithALongQueueStaysInAFleetThatIsKnownToBeFull(t *testing.T) {
	inWorlds(t, []int{4}, func(t *testing.T, w *world) {
		w.fill(5, 0.9)
		w.keepConnections(2000)
		w.pass(90 * time.Second)
		slow, healthy := w.pods[0], w.pods[1]
		slow.handler = answersAfter(1500 * time.Millisecond)
		w.until(2*time.Minute, "the slow one has left", slow.hasLeft)
		w.until(25*time.Second, "it is back", slow.reg.IsReady)
		w.pass(20 * time.Second)

		const tooMany = 580 // That is 104% of its capacity.
		for i, c := range w.clients {
			p := []*pod{slow, w.pods[2], w.pods[3]}[i%3]
			if i < tooMany {
				p = healthy
			}
			w.connect(c, p)
		}
		w.until(2*time.Minute, "it says why", func() bool { return healthy.result("traffic").Reason == "too many clients" })
		w.pass(15 * time.Second)
		clients := map[*pod]int{}
		for _, c := range w.clients {
			clients[c.at]++
		}
		for _, p := range w.pods {
			assert.InDelta(t, 500, clients[p], 100, "all have been placed afresh")
		}
		w.pass(time.Minute)
		assert.Zero(t, healthy.timesOut)
	})
}
