package health_test

import (
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"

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
	health.Check // as in force
	written      health.Check
	unproven     bool
	gate         *health.Gate      // or
	loop         *health.Heartbeat // or neither, for a polled checker
	does         atomic.Int32
	turn         chan struct{}

	status             health.Status
	earned, owed       bool
	inWindow, again    bool
	graceLeft, streak  int
	liveExtra          int  // by which the window of liveness is longer
	entered            bool // its call has been made
	calling, early     bool // an attempt is under way; it began during startup
	hangLeft, unheard  int  // seconds to its timeout; of silence since the last result
	sinceBegan         int
	silence            int
	aborted, condemned bool
	attempts, failures uint64
}

func (c *modelCheck) counts() bool { return c.Mode == health.Enforce && !c.unproven }
func (c *modelCheck) serves() bool { return c.status == health.Pass || c.status == health.Warn }
func (c *modelCheck) polled() bool { return c.gate == nil && c.loop == nil }

type model struct {
	checks                                   map[string]*modelCheck
	begun, started, paused, draining, closed bool
	layer                                    map[string]modelVars
	maintenance                              bool
	group                                    *health.Group // of a and b, once both have been there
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
	c.hangLeft, c.sinceBegan, c.again, c.early = 0, 0, false, false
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

// owesDecision reports whether the window is over, but the last attempt began inside it.
func (c *modelCheck) owesDecision() bool {
	return c.inWindow && c.graceLeft <= 0 && c.sinceBegan > -c.graceLeft
}

// answer ends a polled check's attempt.
func (m *model) answer(c *modelCheck, does behaviour) {
	c.calling, c.hangLeft, c.unheard = false, 0, 0
	if c.early && does > warns {
		m.attempt(c)
	} else if c.result(does); c.again || c.owesDecision() {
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
		return c.counts() && c.Probes&health.Startup != 0 && c.owed
	})
}

func (m *model) endStartup() {
	if m.started || !m.begun || m.closed || m.starting() {
		return
	}
	m.started = true
	for _, c := range m.checks {
		if c.judgeAfresh() && !c.calling {
			m.attempt(c)
		}
	}
}

func (c *modelCheck) judgeAfresh() (wasFailing bool) {
	if c.Probes&health.Liveness == 0 || c.condemned {
		return false
	}
	c.silence, c.early, c.unheard = min(c.silence, 0), c.entered, 0
	if wasFailing = c.inWindow || c.status == health.Fail; !wasFailing {
		return false
	}
	if c.status == health.Warn {
		c.liveExtra = int(c.Grace.Seconds()) - c.graceLeft
	} else {
		c.status, c.inWindow = health.Pending, false
	}
	return true
}

func (c *modelCheck) result(does behaviour) {
	c.attempts++
	c.unproven = false
	if does <= warns {
		c.owed = false
		c.streak++
		if outage := c.inWindow || !c.serves(); !outage || !c.earned || c.gate != nil || c.streak >= c.SuccessThreshold {
			c.status, c.earned, c.inWindow = []health.Status{health.Pass, health.Warn}[does], true, false
		}
		return
	}
	c.failures++
	c.streak = 0
	entitled := c.Grace > 0 && (c.earned || c.Probes&health.Liveness != 0)
	leftAtStart := c.graceLeft + c.sinceBegan
	switch over := c.inWindow && leftAtStart <= 0; {
	case does == failsForGood || !entitled || c.status == health.Fail || over && leftAtStart+c.liveExtra <= 0:
		c.status, c.inWindow = health.Fail, false
	case over:
		c.status, c.graceLeft, c.liveExtra = health.Pending, c.graceLeft+c.liveExtra, 0
	case !c.inWindow:
		c.inWindow, c.graceLeft, c.liveExtra = true, int(c.Grace.Seconds()), 0
		if c.serves() {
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
		if c.Mode == health.Off {
			continue
		}
		if c.hangLeft > 0 {
			c.unheard++
		}
		c.sinceBegan++
		if c.graceLeft--; c.inWindow && c.graceLeft == 0 {
			c.unheard = 0
			m.attempt(c)
			continue
		}
		if c.hangLeft > 0 {
			if c.hangLeft--; c.hangLeft == 0 {
				m.answer(c, fails)
			}
		}
	}
}

func (m *model) verdicts() (passing health.Probe, group bool) {
	var condemned, dead, unready bool
	for _, c := range m.checks {
		if c.counts() && !c.GroupOnly {
			condemned = condemned || c.condemned
			dead = dead || c.Probes&health.Liveness != 0 && c.status == health.Fail
			unready = unready || c.Probes&health.Readiness != 0 && !c.serves()
		}
	}
	leaving := m.draining || m.closed
	if m.started {
		passing |= health.Startup
	}
	if !condemned && (!m.started || leaving || !dead) {
		passing |= health.Liveness
	}
	fit := m.started && !leaving && !m.maintenance && !dead && !m.starting()
	if fit && !unready {
		passing |= health.Readiness
	}
	clears := func(c *modelCheck) bool { return c != nil && (!c.counts() || c.serves()) }
	return passing, fit && clears(m.checks["a"]) && clears(m.checks["b"])
}

func (m *model) resettle(c *modelCheck, v modelVars) {
	was := c.Check
	c.Mode, c.Grace = v.over(c.written)
	longer := int((c.Grace - was.Grace).Seconds())
	c.graceLeft += longer
	switch {
	case c.Mode == health.Off:
		c.calling, c.hangLeft, c.unheard = false, 0, 0
	case was.Mode == health.Off:
		c.unproven = m.active(c) && m.started
		c.judgeAfresh()
		m.attempt(c)
	case c.inWindow && longer < 0 && c.graceLeft <= 0 && !c.calling:
		m.attempt(c)
	case !m.paused && c.owesDecision():
		c.unheard = 0
		m.attempt(c)
	}
}
