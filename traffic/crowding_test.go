package traffic_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// shedsAbove gives each pod one worker for that many requests a second. It fails what would wait for long.
func shedsAbove(capacity float64) handler {
	freeAt := map[*pod]time.Time{}
	return func(p *pod, _ call) reply {
		wait := max(time.Until(freeAt[p]), 0)
		if wait > 150*time.Millisecond {
			return reply{fails: true}
		}
		freeAt[p] = time.Now().Add(wait + time.Duration(float64(time.Second)/capacity))
		return reply{after: wait + quick}
	}
}

func TestACrowdedReplicaSharesItsClientsAndStays(t *testing.T) {
	inWorlds(t, []int{4, 12}, func(t *testing.T, w *world) {
		const capacity = 160
		w.multiplyLoad(4)
		w.keepConnections(400 * len(w.pods)) // So many spread evenly enough for a fleet this full.
		w.setHandlers(shedsAbove(capacity))
		w.pass(time.Minute)

		p := w.pods[0]
		for range 1200 { // It now gets twice what it can serve.
			w.connect(w.addClient(&client{rate: 0.2, routes: []string{"GET /items", "POST /orders"}, keeps: true}), p)
		}
		w.until(10*time.Second, "it says why", func() bool { return p.result("traffic").Reason == "too many clients" })
		w.pass(12 * time.Second)
		for _, p := range w.pods {
			p.served = 0
		}
		w.pass(time.Minute)
		for _, p := range w.pods {
			assert.Less(t, p.served, capacity*60, "%s gets more than it can serve", p.host)
		}
		assert.Zero(t, w.timesOut())
	})
}

func TestABrokenReplicaThatKeepsMoreThanItsShareLeavesAllTheSame(t *testing.T) {
	inWorlds(t, []int{2, 4}, func(_ *testing.T, w *world) {
		p := w.pods[0]
		for range 8 { // This is what a balancer with weights does.
			w.addClient(&client{rate: 5, routes: []string{"GET /items", "POST /orders"}, pinned: p})
		}
		w.pass(time.Minute)
		p.handler = failsShare(0.3)
		w.until(15*time.Second, "it is taken for crowded", func() bool { return p.result("traffic").Reason == "too many clients" })
		w.until(25*time.Second, "it has left", p.hasLeft)
	})
}

func TestABusyReplicaThatHasLostItsDatabaseIsNotTakenForCrowded(t *testing.T) {
	inWorlds(t, []int{4}, func(t *testing.T, w *world) {
		p := w.pods[0]
		for range 8 {
			w.addClient(&client{rate: 5, routes: []string{"GET /items", "POST /orders"}, pinned: p})
		}
		w.pass(time.Minute)
		p.db.Fail(errBroken)
		p.handler = func(_ *pod, c call) reply { return reply{after: quick, fails: c.route == "POST /orders"} }
		w.until(14*time.Second, "it has left", p.hasLeft)
		assert.Equal(t, "requests fail only here", p.result("traffic").Reason)
	})
}
