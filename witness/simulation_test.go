package witness_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var full = flag.Bool("full", false, "simulate every fleet size, which takes some minutes")

// leavesWithin is the promise for a replica that stays cut off, with the default timings.
const leavesWithin = grace + 45*time.Second

// TestSimulation cuts part of a fleet off from etcd. With -v it prints a table.
func TestSimulation(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	table := "\nreplicas  cut off  left  healthy: most requests/min  cut off: most requests/s on average\n"
	for _, n := range []int{10, 60, 1000, 10_000} {
		for _, percent := range []int{10, 30, 45, 50, 55, 70, 100} {
			required := percent == 30 || percent == 70
			if !*full && n > 60 && (n > 1000 || percent != 30) || n == 10_000 && !required {
				continue
			}
			synctest.Test(t, func(t *testing.T) {
				c := (&cluster{t: t, deps: oneDep}).start(n)
				cut, rest := c.members[:n*percent/100], c.members[n*percent/100:]
				for _, m := range c.members {
					m.requests.Store(0)
				}
				lose("etcd", cut...)
				elapse(time.Minute)

				left := countLeft(cut)
				assert.Zero(t, countLeft(rest))
				assert.LessOrEqual(t, left*100, n*55)
				if percent <= 30 {
					assert.GreaterOrEqual(t, left*100, len(cut)*99-stragglers(n)*100, "%d%% of %d", percent, n)
				} else if percent >= 70 {
					assert.LessOrEqual(t, left*100, len(cut), "%d%% of %d", percent, n)
				}
				healthy, outage := mostRequests(rest), float64(mostRequests(cut))/60
				assert.LessOrEqual(t, healthy, int64(6), "one request in 10s")
				assert.LessOrEqual(t, outage, 8.0)
				table += fmt.Sprintf("%8d %8d %5d %27d %35.1f\n", n, len(cut), left, healthy, outage)
			})
		}
	}
	t.Log(table)
}

// stragglers allows for one replica whose whole first sample is cut off too, in
// a fleet so small that one is more than 1%. Samples are keyed at random.
func stragglers(n int) int {
	if n > 18 && n < 1000 {
		return 1
	}
	return 0
}

func mostRequests(members []*member) (most int64) {
	for _, m := range members {
		most = max(most, m.requests.Load())
	}
	return most
}

// A history is a fleet to which random things happen.
type history struct {
	*cluster
	rng       *rand.Rand
	lost      []map[string]bool // by place in the fleet, which a new member inherits
	split     bool              // zones have been apart since all last passed
	sensitive bool              // a replica's checks begin to fail under others' load
	mostOut   int
	events    []string
}

// pass lets time go by, and holds the fleet to its promise every second.
func (h *history) pass(seconds int) {
	for range seconds {
		elapse(time.Second)
		out := countLeft(h.members)
		if h.sensitive && out*3 > len(h.members) {
			for _, i := range h.some(3) {
				if h.rng.IntN(2) == 0 {
					h.members[i].load.Shut(nil)
				} else {
					h.set(i, h.dep(), true)
				}
			}
		}
		if !h.split {
			h.mostOut = max(h.mostOut, out)
			require.LessOrEqual(h.t, out*100, len(h.members)*55, "%q", h.events)
		}
	}
}

func (h *history) dep() string { return h.deps[h.rng.IntN(len(h.deps))] }

// some returns the places of about that share of the fleet.
func (h *history) some(percent int) []int {
	n := len(h.members)
	return h.rng.Perm(n)[:min((n*percent+h.rng.IntN(100))/100, n)]
}

func (h *history) set(i int, dep string, lost bool) {
	switch h.lost[i][dep] = lost; {
	case !lost:
		h.members[i].deps[dep].Pass()
	case i%4 == 0:
		h.members[i].deps[dep].Hang()
	default:
		lose(dep, h.members[i])
	}
}

func (h *history) setAll(places []int, dep string, lost bool) {
	for _, i := range places {
		h.set(i, dep, lost)
	}
}

func (h *history) renew(i int) {
	zone := max(h.members[i].zone.Load(), 0)
	m := h.replace(i)
	m.zone.Store(zone)
	for dep, lost := range h.lost[i] {
		h.set(i, dep, lost)
	}
	m.reg.Start()
}

var events = []struct {
	name   string
	happen func(*history)
}{
	{"cut", func(h *history) { h.setAll(h.some(h.rng.IntN(100)), h.dep(), true) }},
	{"heal", func(h *history) { h.setAll(h.some(50+h.rng.IntN(100)), h.dep(), false) }},
	{"spread", func(h *history) {
		dep, order, steps := h.dep(), h.some(100), 4+h.rng.IntN(8)
		for step := range steps {
			h.setAll(order[:len(order)*(step+1)/steps], dep, true)
			h.pass(h.rng.IntN(40))
		}
	}},
	{"flap", func(h *history) {
		dep, places := h.dep(), h.some(h.rng.IntN(100))
		for i := range 8 {
			h.setAll(places, dep, i%2 == 0)
			h.pass(1 + h.rng.IntN(15))
		}
	}},
	{"rolling update", func(h *history) {
		order := h.some(100)
		for batch := range 4 {
			places := order[len(order)*batch/4 : len(order)*(batch+1)/4]
			for _, i := range places {
				h.members[i].reg.Drain()
			}
			h.pass(7)
			for _, i := range places {
				h.renew(i)
			}
			h.pass(5)
		}
	}},
	{"quick rollout, then an outage", func(h *history) {
		for i := range h.members {
			h.renew(i)
			h.pass(h.rng.IntN(2) * 10 / len(h.members))
		}
		h.pass(h.rng.IntN(10))
		h.setAll(h.some(100), h.dep(), true)
	}},
	{"pause", func(h *history) {
		places := h.some(30)
		for _, i := range places {
			h.members[i].reg.Pause()
		}
		h.pass(h.rng.IntN(20))
		for _, i := range places {
			h.members[i].reg.Resume()
		}
	}},
	{"modes", func(h *history) {
		layer := map[string]string{"HEALTH_" + strings.ToUpper(h.dep()) + "_MODE": []string{"off", "observe"}[h.rng.IntN(2)]}
		for _, layer := range []map[string]string{layer, nil} {
			for _, m := range h.members {
				_ = m.reg.Override(layer) // a dead machine's is closed
			}
			elapse(12 * time.Second) // a verdict that is enforced again is reviewed at the next round
			h.pass(h.rng.IntN(150))
		}
	}},
	{"dead machines", func(h *history) {
		for _, i := range h.some(15) {
			h.members[i].reg.Close()
			h.members[i].zone.Store(deadZone)
		}
	}},
	{"zones", func(h *history) {
		h.split = true
		for _, i := range h.some(33) {
			h.members[i].zone.CompareAndSwap(0, 1)
			h.set(i, h.dep(), true)
		}
		h.pass(h.rng.IntN(90))
		h.mend()
	}},
}

// creep is the worst case for the budget: faults spread so slowly that each
// replica's finding has settled before the next ones fail.
func (h *history) creep() {
	order := h.some(100)
	for percent, done := 40, 0; percent <= 70; percent += 5 {
		for ; done < len(order)*percent/100; done++ {
			h.set(order[done], h.dep(), true)
		}
		h.pass(55)
	}
}

// mend undoes every fault.
func (h *history) mend() {
	for i, m := range h.members {
		for _, dep := range h.deps {
			h.set(i, dep, false)
		}
		if m.load.Open(); m.reg.IsClosed() {
			h.renew(i)
		}
		h.members[i].zone.Store(0)
	}
	elapse(35 * time.Second) // for DNS too
	require.Zero(h.t, countLeft(h.members), "%q", h.events)
	h.split = false
}

// cutOffAMinority leaves it with faults of its own, and the rest with none. It
// returns its size, and how long all but a straggler took to leave.
func (h *history) cutOffAMinority() (size int, took time.Duration) {
	n := len(h.members)
	if size = (n - 1) / 2; n > 18 {
		size = n * 3 / 10
	}
	h.sensitive = false
	h.mend()
	if h.rng.IntN(2) == 0 { // what is left of a shared outage
		h.setAll(h.some(100), h.deps[0], true)
		h.pass(20)
	}
	var minority []*member
	for rank, i := range h.rng.Perm(n) {
		if h.set(i, h.deps[0], false); rank < size {
			h.set(i, h.dep(), true)
			minority = append(minority, h.members[i])
		}
	}
	for ; size-countLeft(minority) > max(stragglers(n), size/100); took += time.Second {
		require.Less(h.t, took, leavesWithin, "%d of %d have left after %q", countLeft(minority), size, h.events)
		h.pass(1)
	}
	return size, took
}

// TestRandomHistories holds the two promises. With -v it prints a table.
func TestRandomHistories(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	seeds := [][2]int{{2, 6}, {3, 6}, {5, 6}, {9, 4}, {20, 2}, {100, 1}} // replicas, histories
	if *full {
		seeds = [][2]int{{2, 100}, {3, 100}, {5, 100}, {9, 50}, {20, 30}, {100, 8}, {1000, 1}}
	}
	table := "\nreplicas  histories  most out at once  minority  slowest to leave\n"
	for _, plan := range seeds {
		n, mostOut, minority, slowest := plan[0], 0, 0, time.Duration(0)
		for seed := range uint64(plan[1]) {
			synctest.Test(t, func(t *testing.T) {
				rng := rand.New(rand.NewPCG(seed, uint64(n)))
				c := &cluster{t: t, deps: []string{"etcd", "db", "queue"}[:1+rng.IntN(3)], likeKubernetes: seed%3 != 2, grouped: rng.IntN(3) == 0, stateless: rng.IntN(3) == 0}
				h := &history{cluster: c.start(n), rng: rng, sensitive: seed%2 == 1, events: []string{fmt.Sprint(n, " replicas, seed ", seed)}}
				for range n {
					h.lost = append(h.lost, map[string]bool{})
				}
				if seed%4 == 0 {
					h.creep()
				}
				for range 6 {
					event := events[rng.IntN(len(events))]
					h.events = append(h.events, event.name)
					event.happen(h)
					h.pass(rng.IntN(60))
				}
				size, took := h.cutOffAMinority()
				mostOut, minority, slowest = max(mostOut, h.mostOut), size, max(slowest, took)
			})
		}
		table += fmt.Sprintf("%8d %10d %17d %9d %17v\n", n, plan[1], mostOut, minority, slowest)
	}
	t.Log(table)
}
