package traffic

import (
	"context"
	"slices"
	"time"

	"github.com/health/health"
)

// This file moves outcomes from the meter into the history, once a second. If they call for
// action, it has the check run at once, and not at its next Interval.

const (
	sampleEvery = time.Second

	// sampleGap is the least time between two samples, however often peers ask.
	sampleGap = 200 * time.Millisecond
)

// A sampler has a timer while one of the checker's checks is being run. The checker's lock protects it.
type sampler struct {
	reg     *health.Registry
	checks  []ownCheck
	running bool

	condition     condition // This is that of the latest sample.
	overdue       overdueList
	nextReference time.Time
	hasInvited    bool // The peers know that the replica has turned ready.
}

// An ownCheck is one of the checks that the checker's methods are registered as.
type ownCheck struct {
	name      string
	role      checkRole
	runsUntil time.Time // Its next attempt is overdue then.
	hurrying  bool
}

type checkRole uint8

const (
	forRequests checkRole = iota
	forRollout
	forHandlers
)

// keepRunning takes a sample each second until the attempt after this one is overdue.
func (s *sampler) keepRunning(c *Checker, reg *health.Registry, check health.Check, role checkRole) {
	if reg == nil {
		return
	}
	i := slices.IndexFunc(s.checks, func(o ownCheck) bool { return o.role == role })
	if i < 0 {
		i = len(s.checks)
		s.checks = append(s.checks, ownCheck{role: role})
	}
	s.checks[i].name = check.Name
	s.checks[i].runsUntil = time.Now().Add(max(check.Interval, check.RetryInterval)).Add(2 * check.Timeout)
	s.reg = reg
	if !s.running {
		s.running = true
		time.AfterFunc(sampleEvery, c.tick)
	}
}

func (c *Checker) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, now := &c.sampler, time.Now()
	isRun := func(o ownCheck) bool { return now.Before(o.runsUntil) }
	s.running = !s.reg.IsClosed() && slices.ContainsFunc(s.checks, isRun)
	if !s.running {
		return
	}
	time.AfterFunc(sampleEvery, c.tick)
	c.sampleIfStaleLocked()
	for i := range s.checks {
		if o := &s.checks[i]; isRun(*o) && !o.hurrying && c.hasUrgentWorkLocked(o.role, now) {
			o.hurrying = true
			go c.hurry(s.reg, i, o.name)
		}
	}
}

func (c *Checker) hasUrgentWorkLocked(role checkRole, now time.Time) bool {
	switch {
	case c.peers == nil || role == forHandlers:
		return false
	case role == forRollout:
		return c.rollout.isDueLocked(now)
	case c.standing.state == resting:
		reach, _ := c.standing.nextQuestion(&c.history, now)
		return reach != 0 || c.standing.restIsOver(now, false)
	}
	reach, _ := c.standing.nextQuestion(&c.history, now)
	owesInvitation := c.cfg.isForRequests() && c.sampler.owesInvitation(c.sampler.reg)
	return reach != 0 && !c.rollout.judgesLocked() || owesInvitation || c.standing.sharing.isDue || c.needsReferenceLocked()
}

func (c *Checker) hurry(reg *health.Registry, index int, name string) {
	_ = reg.Recheck(context.Background(), name) // It fails only when the registry is closed.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampler.checks[index].hurrying = false
}

// owesInvitation reports whether the replica has turned ready, and the peers have yet to hear of it.
func (s *sampler) owesInvitation(reg *health.Registry) bool {
	if !reg.IsReady() {
		s.hasInvited = false
		return false
	}
	return !s.hasInvited
}

// sampleIfStaleLocked takes a sample, unless one has just been taken.
func (c *Checker) sampleIfStaleLocked() {
	s, h, now := &c.sampler, &c.history, time.Now()
	if s.reg != nil && now.Sub(h.sampled) < sampleGap {
		return
	}
	taken := c.meter.take()
	h.add(taken.tallies, now)
	h.trend.add(taken.times, now)
	if h.age() >= longestWarmUp {
		c.meter.isWarm.Store(true)
	}
	s.overdue.update(taken.overdue, now)
	s.condition = h.condition()
	h.learnUsual(s.condition.reason == reasonSlow || s.condition.reason != "" && h.isStrained())
	if c.peers != nil {
		c.standing.observe(h)
		c.rollout.observeLocked()
	}
}
