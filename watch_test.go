package health_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestWatchBeginsWithEverythingThenSendsChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		r := started(t, health.Check{Name: "gate", Checker: &gate}, health.Check{Name: "db", Checker: passing(), Probes: health.Liveness})
		events := r.Watch(t.Context())
		assert.Equal(t, health.Event{Live: true, Started: true, Changed: []health.Result{r.result("db"), r.result("gate")}}, <-events)

		elapse(time.Minute)
		require.Empty(t, events, "an attempt is no change")
		gate.Open()
		assert.Equal(t, health.Event{Ready: true, Live: true, Started: true, Changed: []health.Result{r.result("gate")}}, <-events)
		r.Unregister("db")
		assert.Equal(t, health.Event{Ready: true, Live: true, Started: true, Removed: []string{"db"}}, <-events)
		r.Drain()
		assert.Equal(t, health.Event{Live: true, Started: true}, <-events)
	})
}

func TestASlowWatcherGetsOneMergedEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		r := started(t)
		add := func(name string) { require.NoError(t, r.Register(health.Check{Name: name, Checker: &gate})) }
		for _, name := range []string{"stays", "goes", "returns", "goes-twice"} {
			add(name)
		}
		events := r.Watch(t.Context())
		<-events

		for i := range 1000 {
			add(fmt.Sprint("brief", i))
			gate.Shut(nil)
			gate.Open()
			require.True(t, r.IsReady())
			r.Unregister(fmt.Sprint("brief", i))
		}
		for _, name := range []string{"returns", "goes-twice", "goes"} {
			r.Unregister(name)
		}
		add("returns")
		add("goes-twice")
		r.Unregister("goes-twice")
		r.Close()

		last := <-events
		assert.False(t, last.Ready)
		assert.ElementsMatch(t, []health.Result{r.result("stays"), r.result("returns")}, last.Changed)
		assert.ElementsMatch(t, []string{"goes", "goes-twice"}, last.Removed)
		_, open := <-events
		assert.False(t, open)
	})
}

func TestWatchEndsWithItsContextOrTheRegistry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		count := func(events <-chan health.Event) (n int) {
			for range events {
				n++
			}
			return n
		}
		r := started(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, 1, count(r.Watch(ctx)))
		assert.Equal(t, 1, count(r.Watch(ctx)), "already ended")
		r.Close()
		assert.Equal(t, 1, count(r.Watch(t.Context())))
	})
}

func TestAWatcherEndsOnTheLatestStateWheneverItReads(t *testing.T) {
	rng, r, known := rand.New(rand.NewPCG(1, 1)), newRig(t, health.Config{}), map[string]health.Mode{}
	events := r.Watch(t.Context())
	for range 5000 {
		switch name := fmt.Sprint("c", rng.IntN(5)); rng.IntN(9) {
		case 0:
			if len(events) > 0 {
				ev := <-events
				for _, name := range ev.Removed {
					require.Contains(t, known, name)
					require.NotContains(t, names(ev.Changed), name)
					delete(known, name)
				}
				require.Len(t, slices.Compact(slices.Sorted(slices.Values(names(ev.Changed)))), len(ev.Changed))
				for _, res := range ev.Changed {
					known[res.Name] = res.Mode
				}
			}
			now := r.Report(0).Checks
			require.Len(t, known, len(now))
			for _, res := range now {
				require.Equal(t, res.Mode, known[res.Name])
			}
		case 1:
			if rng.IntN(10) == 0 {
				runtime.GC() // which takes the watcher's index
			}
			r.override(vars{"HEALTH_" + strings.ToUpper(name) + "_MODE": "off"})
		case 2, 3, 4:
			r.Unregister(name)
		default:
			_ = r.Register(health.Check{Name: name, Checker: passing(), Mode: health.Mode(rng.IntN(2))}) // it may be there
		}
	}
}

func TestChangedFollowsVerdictsGroupsAndTheLifeCycle(t *testing.T) {
	var db, primary, trial health.Gate
	r := newRig(t, health.Config{}, health.Check{Name: "db", Checker: &db}, health.Check{Name: "primary", Checker: &primary, GroupOnly: true},
		health.Check{Name: "trial", Checker: &trial, Mode: health.Observe})
	_, err := r.Group("writes", "primary")
	require.NoError(t, err)
	for i, step := range []struct {
		do    func()
		moves bool
	}{{r.Start, true}, {trial.Open, false}, {primary.Open, true}, {db.Open, true}, {db.Open, false}, {r.Drain, true}, {r.Close, true}} {
		changed, moved := r.Changed(), false
		step.do()
		select {
		case <-changed:
			moved = true
		default:
		}
		assert.Equal(t, step.moves, moved, i)
	}
}
