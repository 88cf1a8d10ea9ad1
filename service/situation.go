package service

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/witness"
)

// This file reads from the registry what a consumer has to know.

// shortestGrace is how long the peers may take to notice an outage that this replica has noticed.
const shortestGrace = 10 * time.Second

// A situation is what the registry says at one moment.
type situation struct {
	draining   bool
	heldBack   bool // The replica is in maintenance, or unready for a check that no consumer needs.
	awaitsTurn bool // Its version waits for its trial.
	resting    bool // Messages fail only here.

	// lacking names the first need that does not work, and grace is how long that is tolerated.
	lacking string
	grace   time.Duration

	// sharedOutage says that the peers lack one of the needs too.
	sharedOutage bool

	// mayAwaitSession says that none of the needs that do not work has ever worked without a session.
	mayAwaitSession bool
}

func (s situation) needsWork() bool { return s.lacking == "" }

// standsAside reports whether the replica is to take no messages, whatever its needs do.
func (s situation) standsAside() bool { return s.draining || s.heldBack || s.resting || s.awaitsTurn }

// allowsSession reports whether a session may run. A version gets its turn only once its checks
// pass, so it may have a session that one of them waits for. That handles no message.
func (s situation) allowsSession() bool {
	s.awaitsTurn = s.awaitsTurn && !s.mayAwaitSession
	return !s.standsAside()
}

func works(res health.Result, found bool) bool { return found && (res.Up() || res.Mode == health.Off) }

func (c *consumer) needsWork() bool {
	for _, name := range c.needs {
		if !works(c.reg.Result(name)) {
			return false
		}
	}
	return true
}

// readSituation is told which needs are known to work without a session.
func (c *consumer) readSituation(independent []string) situation {
	s := situation{draining: c.reg.IsDraining(), heldBack: c.reg.IsInMaintenance(), mayAwaitSession: true}
	for _, name := range c.needs {
		res, found := c.reg.Result(name)
		if works(res, found) {
			continue
		}
		if s.needsWork() {
			s.lacking = name
			s.grace = max(cmp.Or(res.Grace, c.cfg.Grace), shortestGrace)
		}
		s.sharedOutage = s.sharedOutage || errors.Is(res.Err, witness.ErrSharedOutage)
		s.mayAwaitSession = s.mayAwaitSession && !slices.Contains(independent, name)
	}
	s.mayAwaitSession = s.mayAwaitSession && !s.needsWork()

	messages, _ := c.reg.Result(c.messagesCheck())
	s.resting = messages.Mode == health.Enforce && messages.Status == health.Fail && errors.Is(messages.Err, witness.ErrCutOff)

	if c.reg.IsReady() {
		return s
	}
	for _, res := range c.reg.Report(health.Readiness | health.Liveness | health.Startup).Checks {
		switch {
		case !holdsBack(res) || c.looksAfter(res.Name):
		case res.Name == "rollout" && res.Status == health.Pending:
			s.awaitsTurn = true
		default:
			s.heldBack = true
		}
	}
	return s
}

// holdsBack reports whether a check makes the replica unready.
func holdsBack(res health.Result) bool {
	if res.Mode != health.Enforce || res.GroupOnly {
		return false
	}
	return res.Status == health.Fail || res.Status == health.Pending && res.Probes != health.Liveness
}

// looksAfter reports whether a check is no reason to stand aside, because it is the consumer's own, or
// a need. The needs of other consumers count too, or two consumers could wait for each other to join.
func (c *consumer) looksAfter(check string) bool {
	isNeed := func(name string) bool { return slices.Contains(c.needs, name) || c.consumers.need(name) }
	return check == c.name || isNeed(check) || isNeed(strings.TrimSuffix(check, ".loaded"))
}

// independentNeeds returns the needs that work before any session has begun. It waits a moment for
// their first results.
func (c *consumer) independentNeeds() []string {
	c.awaitFirstResults()
	return slices.DeleteFunc(slices.Clone(c.needs), func(name string) bool { return !works(c.reg.Result(name)) })
}

func (c *consumer) awaitFirstResults() {
	const longestWait, pollEvery = time.Second, 10 * time.Millisecond
	hasNoResult := func(name string) bool {
		res, _ := c.reg.Result(name)
		return res.Attempts == 0 && res.Status == health.Pending && res.Mode != health.Off
	}
	for began := time.Now(); time.Since(began) < longestWait; {
		changed := c.reg.Changed()
		if !slices.ContainsFunc(c.needs, hasNoResult) {
			return
		}
		select {
		case <-changed:
		case <-time.After(pollEvery):
		}
	}
}
