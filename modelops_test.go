package health_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

// This file does random things to a registry and to the model, and compares them.

func randomCheck(rng *rand.Rand, name string) *modelCheck {
	c := &modelCheck{owed: true, silence: noBeat, turn: make(chan struct{}), Check: health.Check{
		Name: name, Probes: health.Probe(1 + rng.IntN(7)), Mode: []health.Mode{0, 0, 0, 0, health.Observe, health.Off}[rng.IntN(6)],
		Grace: time.Duration([]int{0, 2, 3, 7}[rng.IntN(4)]) * time.Second, SuccessThreshold: 1 + rng.IntN(3),
		Interval: 1000 * time.Hour, RetryInterval: 1000 * time.Hour, Timeout: modelTimeout * time.Second,
	}}
	c.Checker = health.CheckerFunc(func(ctx context.Context) error {
		select {
		case <-c.turn:
		case <-ctx.Done():
			return nil
		}
		does := behaviour(c.does.Load())
		if does == hangs {
			<-ctx.Done()
			return nil // too late to be believed
		}
		return does.err()
	})
	switch n := rng.IntN(5); {
	case n == 0 && c.Probes&health.Startup == 0:
		c.loop = health.NewHeartbeat(modelSilence * time.Second)
		c.Checker = c.loop
	case n <= 1:
		c.gate = new(health.Gate)
		c.Checker = c.gate
	}
	c.GroupOnly = c.Probes == health.Readiness && rng.IntN(2) == 0
	c.written = c.Check
	c.behave(rng)
	return c
}

func (c *modelCheck) behave(rng *rand.Rand) behaviour {
	does := []behaviour{passes, passes, passes, warns, fails, fails, failsForGood, hangs, hangs}[rng.IntN(9)]
	if c.gate != nil && does == hangs {
		does = fails
	}
	c.does.Store(int32(does))
	if c.gate != nil && does == passes {
		c.gate.Open()
	} else if c.gate != nil {
		c.gate.Shut(does.err())
	}
	return does
}

// step does one random thing to both the registry and the model, and names it.
func (m *model) step(t *testing.T, rng *rand.Rand, r *rig) string {
	name := string(rune('a' + rng.IntN(3)))
	c := m.checks[name]
	each := func(applies bool, do func(*modelCheck)) {
		for _, c := range m.checks {
			if applies && !m.closed {
				do(c)
			}
		}
	}
	switch n := rng.IntN(440); {
	case n >= 400:
		return m.override(t, rng, r)
	case n < 40:
		fresh := randomCheck(rng, name)
		err := r.Register(fresh.Check)
		require.Equal(t, c == nil && !m.closed, err == nil)
		if err == nil {
			m.checks[name] = fresh
			fresh.Mode, fresh.Grace = m.layer[name].over(fresh.written)
			m.attempt(fresh)
		}
		return fmt.Sprintf("register %s %T %v %v grace=%v threshold=%d does=%d: %t",
			name, fresh.Checker, fresh.Probes, fresh.Mode, fresh.Grace, fresh.SuccessThreshold, fresh.does.Load(), err == nil)
	case n < 52:
		require.Equal(t, c != nil, r.Unregister(name))
		delete(m.checks, name)
		return "unregister " + name
	case n < 70 && c != nil && c.loop != nil:
		c.loop.Abort(nil)
		if !c.aborted {
			c.aborted, c.condemned = true, c.Probes&health.Liveness != 0 && !m.draining
			if m.active(c) || c.condemned && c.Mode != health.Off {
				c.result(failsForGood)
			}
		}
		return "abort " + name
	case n < 150 && c != nil && c.loop != nil:
		c.loop.Beat()
		c.silence = 0
		return "beat " + name
	case n < 150 && c != nil:
		does := c.behave(rng)
		if c.gate != nil {
			m.attempt(c)
		}
		return fmt.Sprint(name, " does ", does)
	case n < 230:
		go func() { _ = r.Refresh(t.Context()) }()
		each(!m.paused, func(c *modelCheck) {
			if c.again = c.calling; !c.again {
				m.attempt(c)
			}
		})
		return "refresh"
	case n < 260:
		r.Start()
		first := !m.begun
		m.begun = m.begun || !m.closed
		for _, probe := range []health.Probe{health.Startup, 0} {
			each(first, func(c *modelCheck) {
				if c.Probes&health.Startup == probe {
					m.attempt(c)
				}
			})
			m.endStartup()
		}
		return "start"
	case n < 268:
		return m.pause(r)
	case n < 290:
		return m.resume(r)
	case n < 300:
		for range 4 {
			m.pause(r)
			m.wait(t, 1)
			m.resume(r)
			m.settle(t)
			m.wait(t, modelTimeout-1)
		}
		return "short pauses"
	case n < 302:
		r.Drain()
		m.draining = true
		return "drain"
	case n < 304:
		r.Close()
		m.closed = true
		m.cancelCalls()
		return "close"
	default:
		m.wait(t, 1+rng.IntN(4))
		return "wait until " + time.Now().Format(time.TimeOnly)
	}
}

func (m *model) wait(t *testing.T, seconds int) {
	for range seconds {
		elapse(time.Second)
		m.second()
		m.settle(t)
	}
}

func (m *model) cancelCalls() {
	for _, c := range m.checks {
		c.calling, c.hangLeft = false, 0
	}
}

func (m *model) pause(r *rig) string {
	r.Pause()
	m.paused = true
	m.cancelCalls()
	return "pause"
}

func (m *model) resume(r *rig) string {
	r.Resume()
	if m.paused && !m.closed {
		m.paused = false
		for _, c := range m.checks {
			if c.Probes == health.Startup && !c.owed {
				c.status, c.earned = health.Pending, false
			}
			c.owed = true
			m.attempt(c)
		}
	}
	return "resume"
}

func TestTheRegistryAgreesWithAModel(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			rng, m, r := rand.New(rand.NewPCG(seed, 2)), &model{checks: map[string]*modelCheck{}}, newRig(t, health.Config{})
			var history []string
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("seed %d:\n%s", seed, strings.Join(history, "\n"))
				}
			})
			events, watched, last := r.Watch(t.Context()), map[string]health.Status{}, health.Event{}
			for range 120 {
				history = append(history, m.step(t, rng, r))
				m.settle(t)
				want, groupReady := m.verdicts()
				require.Equal(t, want, r.verdicts())
				if m.group == nil {
					m.group, _ = r.Group("ab", "a", "b")
				}
				if m.group != nil {
					require.Equal(t, groupReady, groupVerdict(t, m.group))
				}
				statuses := map[string]health.Status{}
				for _, name := range slices.Sorted(maps.Keys(m.checks)) {
					c, got := m.checks[name], r.result(name)
					require.Equal(t, fmt.Sprint(name, c.Mode, c.status, c.inWindow && c.Mode != health.Off, c.attempts, c.failures),
						fmt.Sprint(name, got.Mode, got.Status, !got.GraceEnds.IsZero(), got.Attempts, got.Failures))
					statuses[name] = c.status
					if past := r.History(name); c.status != health.Pending {
						require.Equal(t, health.Transition{Time: got.Since, To: c.status}, health.Transition{Time: past[len(past)-1].Time, To: past[len(past)-1].To})
					}
				}

				// A watcher that reads only now and then must arrive at the same state.
				if m.closed || rng.IntN(3) > 0 {
					continue
				}
				if len(events) > 0 {
					last = <-events
					for _, res := range last.Changed {
						watched[res.Name] = res.Status
					}
					for _, name := range last.Removed {
						require.Contains(t, watched, name)
						delete(watched, name)
					}
				}
				require.Equal(t, statuses, watched)
				require.Equal(t, []bool{r.IsReady(), r.IsLive(), r.IsStarted()}, []bool{last.Ready, last.Live, last.Started})
			}
		})
	}
}

// modelVars are one check's variables; nil means unset.
type modelVars struct {
	mode  *health.Mode
	grace *time.Duration
}

func (v modelVars) over(c health.Check) (health.Mode, time.Duration) {
	return *cmp.Or(v.mode, &c.Mode), *cmp.Or(v.grace, &c.Grace)
}

func (m *model) override(t *testing.T, rng *rand.Rand, r *rig) string {
	layer, text := map[string]modelVars{}, vars{}
	for _, name := range []string{"a", "b", "c"} {
		var v modelVars
		if mode := health.Mode(rng.IntN(6)); mode <= health.Off {
			v.mode, text["HEALTH_"+strings.ToUpper(name)+"_MODE"] = &mode, mode.String()
		}
		if grace := time.Duration(rng.IntN(20)) * time.Second; grace < 8*time.Second {
			v.grace, text["HEALTH_"+strings.ToUpper(name)+"_GRACE"] = &grace, grace.String()
		}
		layer[name] = v
	}
	maintenance, bad := rng.IntN(5) == 0, rng.IntN(8) == 0
	if text["HEALTH_MAINTENANCE"] = fmt.Sprint(maintenance); bad {
		text["HEALTH_MAINTENANCE"] = "perhaps"
	}
	err := r.Override(text)
	if require.Equal(t, bad || m.closed, err != nil); err == nil {
		m.layer, m.maintenance = layer, maintenance
		for name, c := range m.checks {
			m.resettle(c, layer[name])
		}
	}
	return fmt.Sprint("override ", text)
}
