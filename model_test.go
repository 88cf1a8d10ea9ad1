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
// Calls that are made at one instant answer in name order, when it is their turn.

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

const (
	modelTimeout = 3
	modelSilence = 5
	noBeat       = -1
)

type modelCheck struct {
	health.Check
	gate *health.Gate      // or
	loop *health.Heartbeat // or neither, for a polled checker
	does atomic.Int32
	turn chan struct{}

	status             health.Status
	earned, owed       bool
	inWindow, again    bool
	graceLeft, streak  int
	liveGraceLeft      int  // since startup ended
	entered            bool // its call has been made
	beganInLiveGrace   bool
	calling, early     bool // an attempt is under way; it began during startup
	hangLeft, unheard  int  // seconds to its timeout; of silence since the last result
	silence            int
	aborted, condemned bool
	attempts, failures uint64
}

func (c *modelCheck) polled() bool { return c.gate == nil && c.loop == nil }

type model struct {
	checks                                   map[string]*modelCheck
	begun, started, paused, draining, closed bool
}

func (m *model) inOrder() (checks []*modelCheck) {
	for _, name := range slices.Sorted(maps.Keys(m.checks)) {
		checks = append(checks, m.checks[name])
	}
	return checks
}

func (m *model) active(c *modelCheck) bool {
	finished := c.Probes == health.Startup && !c.owed
	return m.begun && !m.closed && c.Mode != health.Off && !finished
}

func (m *model) attempt(c *modelCheck) {
	if !m.active(c) || m.paused && c.polled() {
		return
	}
	c.hangLeft, c.again, c.early, c.beganInLiveGrace = 0, false, false, c.liveGraceLeft > 0
	switch {
	case c.polled():
		c.calling, c.entered = true, false
	case c.gate != nil:
		c.result(behaviour(c.does.Load()))
	case c.aborted:
		c.result(failsForGood)
	case c.silence > modelSilence:
		c.result(fails)
	default:
		c.silence = max(c.silence, 0)
		c.result(passes)
	}
}

// answer ends a polled check's attempt.
func (m *model) answer(c *modelCheck, does behaviour) {
	c.calling, c.hangLeft, c.unheard = false, 0, 0
	if c.early && does > warns {
		m.attempt(c)
	} else if c.result(does); c.again {
		m.attempt(c)
	}
}

// settle gives each waiting call its turn, in the registry and in the model.
func (m *model) settle(t *testing.T) {
	for {
		synctest.Wait()
		m.endStartup()
		checks := m.inOrder()
		for _, c := range checks {
			c.entered = c.calling
		}
		i := slices.IndexFunc(checks, func(c *modelCheck) bool { return c.calling && c.hangLeft == 0 })
		if i < 0 {
			return
		}
		c := checks[i]
		select {
		case c.turn <- struct{}{}:
		default:
			t.Fatalf("%s should have been called", c.Name)
		}
		if does := behaviour(c.does.Load()); does == hangs {
			c.hangLeft = min(modelTimeout, 2*modelTimeout-c.unheard)
		} else {
			m.answer(c, does)
		}
	}
}

func (m *model) starting() bool {
	return slices.ContainsFunc(m.inOrder(), func(c *modelCheck) bool {
		return c.Mode == health.Enforce && c.Probes&health.Startup != 0 && c.owed
	})
}

func (m *model) endStartup() {
	if m.started || !m.begun || m.closed || m.starting() {
		return
	}
	m.started = true
	for _, c := range m.checks {
		if c.Probes&health.Liveness == 0 || c.condemned {
			continue
		}
		c.silence, c.early, c.unheard = min(c.silence, 0), c.entered, 0
		if !c.inWindow && c.status != health.Fail {
			continue
		}
		if c.status == health.Warn {
			c.liveGraceLeft = int(c.Grace.Seconds())
		} else {
			c.status, c.earned, c.inWindow = health.Pending, false, false
		}
		if !c.calling {
			m.attempt(c)
		}
	}
}

func (c *modelCheck) result(does behaviour) {
	c.attempts++
	if does <= warns {
		c.owed = false
		c.streak++
		if outage := c.inWindow || c.status == health.Fail; !outage || !c.earned || c.gate != nil || c.streak >= c.SuccessThreshold {
			c.status, c.earned, c.inWindow = []health.Status{health.Pass, health.Warn}[does], true, false
			c.liveGraceLeft = 0
		}
		return
	}
	c.failures++
	c.streak = 0
	entitled := c.Grace > 0 && (c.earned || c.Probes&health.Liveness != 0)
	switch {
	case does != failsForGood && c.inWindow && c.graceLeft == 0 && c.beganInLiveGrace:
		c.status, c.earned, c.graceLeft, c.liveGraceLeft = health.Pending, false, c.liveGraceLeft, 0
	case does == failsForGood || !entitled || c.status == health.Fail || c.inWindow && c.graceLeft == 0:
		c.status, c.inWindow, c.liveGraceLeft = health.Fail, false, 0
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
		if c.silence != noBeat {
			c.silence++
		}
		if c.hangLeft > 0 {
			c.unheard++
		}
		c.liveGraceLeft = max(c.liveGraceLeft-1, 0)
		if c.inWindow && c.graceLeft > 0 {
			if c.graceLeft--; c.graceLeft == 0 {
				c.unheard = 0
				m.attempt(c)
				continue
			}
		}
		if c.hangLeft > 0 {
			if c.hangLeft--; c.hangLeft == 0 {
				m.answer(c, fails)
			}
		}
	}
}

func (m *model) verdicts() (passing health.Probe) {
	var condemned, dead, unready bool
	for _, c := range m.checks {
		if c.Mode == health.Enforce {
			condemned = condemned || c.condemned
			dead = dead || c.Probes&health.Liveness != 0 && c.status == health.Fail
			unready = unready || c.Probes&health.Readiness != 0 && c.status != health.Pass && c.status != health.Warn
		}
	}
	leaving := m.draining || m.closed
	if m.started {
		passing |= health.Startup
	}
	if !condemned && (!m.started || leaving || !dead) {
		passing |= health.Liveness
	}
	if m.started && !leaving && !dead && !m.starting() && !unready {
		passing |= health.Readiness
	}
	return passing
}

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
	for seed := range uint64(400) {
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
