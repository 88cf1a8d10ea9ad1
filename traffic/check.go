package traffic

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/compare"
	"github.com/health/health/witness"
)

// This file drives the machine: it reads the clock, asks the peers, and gives the check its result.

const (
	// referenceLife is how long the peers' usual times are good for raising a suspicion.
	referenceLife = 20 * time.Second

	// A replica that turns ready asks for its share of the clients within inviteTime. If it has
	// returned because the others could not cope, it asks for them within urgentInviteTime.
	inviteTime       = time.Minute
	urgentInviteTime = 3 * time.Second
)

// Check fails while the replica rests. Any other trouble of its requests is excused.
func (c *Checker) Check(ctx context.Context) error {
	reg, check := health.FromContext(ctx)
	select {
	case c.checking <- struct{}{}:
		defer func() { <-c.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	c.sampler.keepRunning(c, reg, check, forRequests)
	c.sampleIfStaleLocked()
	c.mu.Unlock()
	if c.peers == nil {
		return c.result(nil)
	}

	// With two entries in the reply, the first may hold the survey, and the second reports it too.
	warning := c.peers.Attend(ctx)
	if c.hangs != nil && !health.OutcomeOf(warning).Fails() {
		warning = c.hangs.Attend(ctx)
	}
	if health.OutcomeOf(warning).Fails() {
		return warning
	}
	c.shareClientsIfCrowded(ctx)
	if err := c.step(ctx, reg, check); err != nil {
		return err
	}
	c.inviteIfNewlyReady(ctx, reg)
	return c.result(warning)
}

// step asks the peers whatever is due, and moves the machine by their answers.
func (c *Checker) step(ctx context.Context, reg *health.Registry, check health.Check) error {
	c.endRestIfOver(reg)
	if err := c.refreshReference(ctx); err != nil {
		return err
	}

	c.mu.Lock()
	reach, span := c.standing.nextQuestion(&c.history, time.Now())
	if c.standing.state != resting && c.rollout.judgesLocked() {
		reach = 0 // A version on trial does not rest, and come back: it passes, or is held.
	}
	c.mu.Unlock()
	if reach == 0 {
		return nil
	}
	round, err := c.peers.Ask(ctx, reach, encode(question{Span: span}))
	if round == nil {
		return err
	}

	lacking := c.lacking(reg)
	c.mu.Lock()
	defer c.mu.Unlock()
	wasResting := c.standing.state == resting
	c.standing.hear(&c.history, round, check.Grace, lacking, time.Now())
	if wasResting && c.standing.state != resting {
		c.forgetLocked()
	}
	return nil
}

// shareClientsIfCrowded has the clients reconnect, once for each time that they pile up here. The peers'
// clients reconnect too, or the peers would be left with ours on top of their own.
func (c *Checker) shareClientsIfCrowded(ctx context.Context) {
	c.mu.Lock()
	isDue := c.standing.sharing.isDue
	c.mu.Unlock()
	if isDue && c.fleet.Invite(ctx, urgentInviteTime) {
		c.fleet.ShareClients(urgentInviteTime)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.standing.sharing.isDue = false
	}
}

// refreshReference fetches one peer's times, if any of our own requests are slow enough to need them.
func (c *Checker) refreshReference(ctx context.Context) error {
	c.mu.Lock()
	needed := c.needsReferenceLocked()
	c.mu.Unlock()
	if !needed {
		return nil
	}
	round, err := c.peers.Ask(ctx, witness.OnePeer, encode(question{Span: historyLimit}))
	if round == nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampler.nextReference = time.Now().Add(referenceLife / 4)
	if theirs := pooled(peersOf(round)); theirs.Count() >= compare.Enough {
		c.standing.inquiry.reference = theirs
		c.sampler.nextReference = time.Now().Add(referenceLife)
		c.standing.observe(&c.history)
	}
	return nil
}

func (c *Checker) needsReferenceLocked() bool {
	m := marksIn(c.history.latest(compare.Enough))
	isIdle := len(c.history.since(c.history.sampled.Add(-referenceLife))) == 0
	return c.standing.state == serving && !isIdle && !time.Now().Before(c.sampler.nextReference) &&
		m.longish >= fewestTroubles && float64(m.longish) >= compare.Noticeable*float64(m.requests)
}

func (c *Checker) endRestIfOver(reg *health.Registry) {
	c.mu.Lock()
	isResting, lacked := c.standing.state == resting, c.standing.rest.lacking
	c.mu.Unlock()
	if !isResting {
		return
	}
	// Requests that failed while a dependency was down are taken to have failed for that.
	dependenciesAreBack := len(lacked) > 0 && len(c.lacking(reg)) == 0
	// A resting replica is ready only if the check is observed, or within its grace.
	stillGetsRequests := c.cfg.isForRequests() && reg != nil && reg.IsReady()

	c.mu.Lock()
	defer c.mu.Unlock()
	s, h := &c.standing, &c.history
	share, requests := s.inquiry.troubledShare(h, h.latest(2*compare.Enough))
	worksAgain := stillGetsRequests && requests >= 2*compare.Enough && share < compare.Noticeable/2
	if now := time.Now(); s.restIsOver(now, dependenciesAreBack || worksAgain) {
		s.endRest(now)
		c.forgetLocked()
	}
}

// forgetLocked gives a replica that returns a clean record.
func (c *Checker) forgetLocked() {
	c.history.windows = nil
	c.sampler.condition = condition{}
}

// lacking names the other checks that are enforced, and do not work.
func (c *Checker) lacking(reg *health.Registry) (names []string) {
	if reg == nil {
		return nil
	}
	c.mu.Lock()
	own := slices.Clone(c.sampler.checks)
	c.mu.Unlock()
	for _, res := range reg.Report(health.Readiness).Checks {
		isOwn := slices.ContainsFunc(own, func(o ownCheck) bool { return o.name == res.Name })
		if !isOwn && res.Mode == health.Enforce && !res.GroupOnly && !res.Up() {
			names = append(names, res.Name)
		}
	}
	return names
}

// inviteIfNewlyReady asks the peers for a share of their clients, once each time that the replica turns ready.
func (c *Checker) inviteIfNewlyReady(ctx context.Context, reg *health.Registry) {
	if reg == nil || !c.cfg.isForRequests() {
		return
	}
	c.mu.Lock()
	due := c.sampler.owesInvitation(reg)
	within := inviteTime
	if time.Since(c.standing.reprieve.began) < watchfulTime {
		within = urgentInviteTime
	}
	c.mu.Unlock()
	if due && c.fleet.Invite(ctx, within) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sampler.hasInvited = true
	}
}

// result returns what the check shows. warning is that of the witness, or nil.
func (c *Checker) result(warning error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, own := &c.standing, c.sampler.condition
	switch {
	case s.state == resting:
		return s.restErr()
	case s.state == accused:
		reason := reasonFailing
		if s.inquiry.found.Kind == compare.ByTime {
			reason = reasonSlow
		}
		return health.Excused(health.WithReason(fmt.Errorf("about to leave: %s", s.inquiry.why), reason))
	case s.verdict == nil && own.reason == "":
		return warning
	case s.verdict == nil:
		return own.err()
	case own.reason == "" && !explainsStaying(s.verdict):
		return warning // A suspicion that has come to nothing is not worth a word.
	case own.reason == "":
		return health.Excused(s.verdict)
	}
	err := fmt.Errorf("%w: %s", s.verdict, own.text)
	if own.reason == reasonSlow && !explainsStaying(s.verdict) {
		err = health.WithReason(err, reasonSlow)
	}
	return health.Excused(err)
}

// explainsStaying reports whether a verdict says why a replica stays although its peers do better.
func explainsStaying(verdict error) bool {
	reason := health.ReasonOf(verdict)
	return reason == reasonWarming || reason == reasonCrowded || errors.Is(verdict, witness.ErrStillNeeded)
}
