package health_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

// The model restates the promises with counters of whole seconds, and shares no
// code with the registry. Intervals are too long to matter, so jitter is too.

type behaviour int32

const (
	passes behaviour = iota
	warns
	fails
	failsForGood
	hangs
)

func (b behaviour) err() error {
	return []error{nil, health.Degraded(errDown), errDown, health.NoGrace(errDown), errDown}[b]
}

const modelTimeout = 3

type modelCheck struct {
	health.Check
	gate *health.Gate // nil for a polled checker
	does atomic.Int32

	status             health.Status
	earned, owed       bool
	inWindow, again    bool
	graceLeft, streak  int
	hangLeft           int
	attempts, failures uint64
}

type model struct {
	checks                                   map[string]*modelCheck
	begun, started, paused, draining, closed bool
}

func (m *model) attempt(c *modelCheck) {
	finished := c.Probes == health.Startup && !c.owed
	if !m.begun || m.closed || m.paused && c.gate == nil || c.Mode == health.Off || finished {
		return
	}
	c.hangLeft, c.again = 0, false
	if does := behaviour(c.does.Load()); does == hangs {
		c.hangLeft = modelTimeout
	} else {
		c.result(does)
	}
}

func (c *modelCheck) result(does behaviour) {
	c.attempts++
	if does <= warns {
		c.owed = false
		c.streak++
		if outage := c.inWindow || c.status == health.Fail; !outage || !c.earned || c.gate != nil || c.streak >= c.SuccessThreshold {
			c.status, c.earned, c.inWindow = []health.Status{health.Pass, health.Warn}[does], true, false
		}
		return
	}
	c.failures++
	c.streak = 0
	entitled := c.Grace > 0 && (c.earned || c.Probes&health.Liveness != 0)
	switch {
	case does == failsForGood || !entitled || c.status == health.Fail || c.inWindow && c.graceLeft == 0:
		c.status, c.inWindow = health.Fail, false
	case !c.inWindow:
		c.inWindow, c.graceLeft = true, int(c.Grace.Seconds())
		if c.earned {
			c.status = health.Warn
		}
	}
}

func (m *model) second() {
	if m.paused || m.closed {
		return
	}
	for _, c := range m.checks {
		if c.inWindow && c.graceLeft > 0 {
			if c.graceLeft--; c.graceLeft == 0 {
				m.attempt(c)
				continue
			}
		}
		if c.hangLeft > 0 {
			if c.hangLeft--; c.hangLeft == 0 {
				if c.result(fails); c.again {
					m.attempt(c)
				}
			}
		}
	}
}

func (m *model) verdicts() (passing health.Probe) {
	var starting, dead, unready bool
	for _, c := range m.checks {
		if c.Mode == health.Enforce {
			starting = starting || c.Probes&health.Startup != 0 && c.owed
			dead = dead || c.Probes&health.Liveness != 0 && c.status == health.Fail
			unready = unready || c.Probes&health.Readiness != 0 && c.status != health.Pass && c.status != health.Warn
		}
	}
	m.started = m.started || m.begun && !m.closed && !starting
	leaving := m.draining || m.closed
	if m.started {
		passing |= health.Startup
	}
	if !m.started || leaving || !dead {
		passing |= health.Liveness
	}
	if m.started && !leaving && !dead && !starting && !unready {
		passing |= health.Readiness
	}
	return passing
}

func randomCheck(rng *rand.Rand, name string) *modelCheck {
	c := &modelCheck{owed: true, Check: health.Check{
		Name: name, Probes: health.Probe(1 + rng.IntN(7)), Mode: []health.Mode{0, 0, 0, 0, health.Observe, health.Off}[rng.IntN(6)],
		Grace: time.Duration([]int{0, 2, 3, 7}[rng.IntN(4)]) * time.Second, SuccessThreshold: 1 + rng.IntN(3),
		Interval: 1000 * time.Hour, RetryInterval: 1000 * time.Hour, Timeout: modelTimeout * time.Second,
	}}
	c.Checker = health.CheckerFunc(func(ctx context.Context) error {
		does := behaviour(c.does.Load())
		if does == hangs {
			<-ctx.Done()
			return nil // too late to be believed
		}
		return does.err()
	})
	if rng.IntN(3) == 0 {
		c.gate = new(health.Gate)
		c.Checker = c.gate
	}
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
	switch n := rng.IntN(400); {
	case n < 40:
		fresh := randomCheck(rng, name)
		err := r.Register(fresh.Check)
		require.Equal(t, c == nil && !m.closed, err == nil)
		if err == nil {
			m.checks[name] = fresh
			m.attempt(fresh)
		}
		return fmt.Sprintf("register %s gate=%t %v %v grace=%v threshold=%d does=%d: %t",
			name, fresh.gate != nil, fresh.Probes, fresh.Mode, fresh.Grace, fresh.SuccessThreshold, fresh.does.Load(), err == nil)
	case n < 52:
		require.Equal(t, c != nil, r.Unregister(name))
		delete(m.checks, name)
		return "unregister " + name
	case n < 150 && c != nil:
		does := c.behave(rng)
		if c.gate != nil {
			m.attempt(c)
		}
		return fmt.Sprint(name, " does ", does)
	case n < 230:
		go func() { _ = r.Refresh(t.Context()) }()
		each(!m.paused, func(c *modelCheck) {
			if c.again = c.hangLeft > 0; !c.again {
				m.attempt(c)
			}
		})
		return "refresh"
	case n < 260:
		r.Start()
		first := !m.begun
		m.begun = m.begun || !m.closed
		each(first, m.attempt)
		return "start"
	case n < 268:
		r.Pause()
		m.paused = true
		return "pause"
	case n < 300:
		r.Resume()
		was := m.paused
		m.paused = false
		each(was, func(c *modelCheck) {
			if c.Probes == health.Startup && !c.owed {
				c.status, c.earned = health.Pending, false
			}
			c.owed = true
			m.attempt(c)
		})
		return "resume"
	case n == 300:
		r.Drain()
		m.draining = true
		return "drain"
	case n == 301:
		r.Close()
		m.closed = true
		return "close"
	default:
		for range 1 + rng.IntN(4) {
			elapse(time.Second)
			m.second()
		}
		return "wait until " + time.Now().Format(time.TimeOnly)
	}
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
				synctest.Wait()
				want := m.verdicts()
				require.Equal(t, want, r.verdicts())
				statuses := map[string]health.Status{}
				for _, name := range slices.Sorted(maps.Keys(m.checks)) {
					c, got := m.checks[name], r.result(name)
					require.Equal(t, fmt.Sprint(name, c.status, c.inWindow, c.attempts, c.failures),
						fmt.Sprint(name, got.Status, !got.GraceEnds.IsZero(), got.Attempts, got.Failures))
					statuses[name] = c.status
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
