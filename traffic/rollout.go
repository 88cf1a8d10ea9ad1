package traffic

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/compare"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/witness"
)

// This file drives a version's trial: it reads the clock, asks the peers, and gives the check its result.

// These are the reasons of the check.
const (
	reasonWaitsForTrial = "waiting for its version's trial"
	reasonOnTrial       = "version on trial"
	reasonBadVersion    = "bad version"
)

// Rollout returns a checker that lets a bad version stop its own rollout. Register it on Readiness,
// under the name "rollout", beside the checker itself. It needs a fleet with a Version, and
// otherwise always passes.
//
// Kubernetes goes on with a rollout for as long as new pods turn ready. So while another version
// serves, only one replica of a new one turns ready, and its requests are compared with those of
// the old ones. If they are clearly worse, all its replicas stay out. A person overrules that
// with the check's mode.
func (c *Checker) Rollout() health.Checker {
	c.mu.Lock()
	r, isNew := c.rollout, c.rollout == nil
	if isNew {
		r = &rollout{c: c, checking: make(chan struct{}, 1)}
		r.trial.inquiry.rules = compare.BetweenVersions()
		r.trial.why = "its peers have not been asked yet"
		if c.fleet != nil {
			r.trial.self = c.fleet.Self()
		}
		c.rollout = r
	}
	c.mu.Unlock()
	r.join.Do(func() {
		if r.trial.self.Version != "" {
			r.peers = c.fleet.Compare("rollout", r)
		}
	})
	return r
}

// A rollout is the check of that name.
type rollout struct {
	c        *Checker
	join     sync.Once
	peers    *witness.Comparison // It is nil without a version.
	checking chan struct{}       // It is held for the length of an attempt.
	log      logqueue.Queue
	logOnce  sync.Once

	// The checker's lock protects the rest.
	trial         trial
	register      register
	askedAt       time.Time
	enforcedUntil time.Time // The check is known to be enforced until then.
	hasToldOfPass bool

	// overruled is set while the check is not enforced, and until an enforced attempt finds an old replica ready.
	overruled bool
}

func (r *rollout) Validate() error {
	if r.peers == nil {
		return nil
	}
	return r.peers.Validate()
}

func (r *rollout) Check(ctx context.Context) error {
	reg, check := health.FromContext(ctx)
	if reg == nil {
		return errors.New("traffic: the checker of a rollout works only in a registry")
	}
	r.logOnce.Do(func() {
		r.log.Logger = reg.Logger()
		if r.peers == nil {
			r.log.Add(slog.LevelInfo, "health: no rollout is judged, since the replica has no peers or no version", nil)
		}
	})
	if r.peers == nil {
		return nil
	}
	select {
	case r.checking <- struct{}{}:
		defer func() { <-r.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := r.peers.Attend(ctx); health.OutcomeOf(err).Fails() {
		return err
	}
	if err := r.step(ctx, reg, check); err != nil {
		return err
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	return r.resultLocked(check.Mode)
}

// step asks the peers if that is due, and moves the machine by their answers.
func (r *rollout) step(ctx context.Context, reg *health.Registry, check health.Check) error {
	c, t := r.c, &r.trial
	canServe, works := r.otherChecks(reg, check.Name)
	isReady := reg.IsReady()

	c.mu.Lock()
	now := time.Now()
	c.sampler.keepRunning(c, reg, check, forRollout)
	c.sampleIfStaleLocked()
	t.born = cmp.Or(t.born, now)
	r.noteModeLocked(check, isReady, now)
	if t.phase == pending && t.claim == noClaim && canServe {
		t.claim = wantsTurn
	}
	isDue, wantsClients := r.isDueLocked(now), t.wantsClients
	q := rolloutQuestion{Claim: t.claim, Bad: t.bad, BadRoute: t.badRoute, Proven: t.phase == proven}
	q.Span = t.span(now)
	c.mu.Unlock()

	if wantsClients && c.fleet.Invite(ctx, 2*urgentInviteTime) {
		c.mu.Lock()
		t.invitations++
		t.wantsClients = false
		c.mu.Unlock()
	}
	if !isDue {
		return nil
	}
	q.Bad = q.Bad[:min(len(q.Bad), maxWhy)]
	round, err := r.peers.Ask(ctx, witness.AllPeers, encode(q))
	if round == nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	r.askedAt = time.Now()
	if t.phase == proven {
		heard := slices.ContainsFunc(round.Peers, func(p witness.Peer) bool { return p.Answer != nil })
		r.hasToldOfPass = heard || r.askedAt.Sub(t.entered) > placeLife
		return nil
	}
	s := r.surveyLocked(round)
	s.canServe, s.works, s.overruled = canServe, works, r.overruled
	if check.Mode == health.Enforce && len(s.old) > 0 {
		r.overruled = false
	}
	before := t.phase
	t.hear(s, &c.history, r.askedAt)
	if t.phase != before {
		r.afterChangeLocked(before, s)
	}
	return nil
}

// noteModeLocked learns whether the check is enforced. One that is off makes no attempts, but the
// first attempt after that finds the replica ready although its phase would keep it out.
func (r *rollout) noteModeLocked(check health.Check, isReady bool, now time.Time) {
	keepsOut := r.trial.phase == held || r.trial.phase == pending
	wasOff := keepsOut && isReady
	if wasOff || check.Mode != health.Enforce {
		r.overruled = true
	}
	r.enforcedUntil = time.Time{}
	if check.Mode == health.Enforce {
		r.enforcedUntil = now.Add(check.Interval).Add(2 * check.Timeout)
	}
}

// otherChecks reports whether the replica would be ready but for this check, and whether all its dependencies work.
func (r *rollout) otherChecks(reg *health.Registry, own string) (canServe, works bool) {
	r.c.mu.Lock()
	isProven := r.trial.phase == proven
	r.c.mu.Unlock()
	if isProven || !reg.IsStarted() || reg.IsInMaintenance() || reg.IsDraining() {
		return false, false
	}
	holdsBack := func(res health.Result) bool {
		counts := res.Name != own && res.Mode == health.Enforce && !res.GroupOnly && res.Probes&health.Readiness != 0
		return counts && (res.Status == health.Pending || res.Status == health.Fail)
	}
	return !slices.ContainsFunc(reg.Report(health.Readiness).Checks, holdsBack), len(r.c.lacking(reg)) == 0
}

func (r *rollout) isDueLocked(now time.Time) bool {
	switch r.trial.phase {
	case proven:
		return !r.hasToldOfPass
	case held:
		return r.overruled || now.Sub(r.askedAt) >= slowPace
	case unopposed:
		return now.Sub(r.askedAt) >= slowPace
	default:
		return true
	}
}

// surveyLocked reads a round, and learns which versions have proved themselves.
func (r *rollout) surveyLocked(round *witness.Round) survey {
	t := &r.trial
	s := survey{
		refused: round.Refused > 0,
		unsure:  round.Silent > 0 || round.LookupFailed,
		large:   round.Listed > int(witness.AllPeers),
	}
	for _, p := range round.Peers {
		said := new(rolloutReport)
		if !isVersion(p.Version) || json.Unmarshal(p.Answer, said) != nil || !said.IsWellFormed() {
			continue
		}
		for _, version := range said.Proven[:min(len(said.Proven), maxProven)] {
			if !r.register.isProven(version) && len(version) <= longestName {
				r.register.prove(version)
			}
		}
		if p.Version == t.self.Version {
			continue
		}
		s.othersAlive = true
		if said.Bad != "" {
			s.bad = checkkit.Line(said.Bad, maxWhy)
			s.badRoute = said.BadRoute[:min(len(said.BadRoute), compare.MaxName)]
		}
		isProven := slices.Contains(said.Proven, p.Version)
		judgesUs := isProven || said.Incumbent && said.Uptime > time.Since(t.born)
		if !judgesUs || !p.Ready {
			continue
		}
		r.register.prove(p.Version) // It has served, so going back to it needs no trial.
		s.old = append(s.old, oldReplica{peer{p, &said.report}, said})
	}
	slices.SortFunc(s.old, func(a, b oldReplica) int { return cmp.Compare(a.ID, b.ID) })
	s.proven = r.register.isProven(t.self.Version)
	return s
}

func (r *rollout) afterChangeLocked(before phase, s survey) {
	t := &r.trial
	switch {
	case t.phase == held:
		r.askedAt = time.Time{} // The old replicas must hear of it at once.
	case t.phase == onTrial && before == held:
		r.c.forgetLocked()
	case t.phase == proven:
		r.register.prove(t.self.Version)
		r.hasToldOfPass = s.proven || len(s.old) == 0
	}
	switch {
	case t.phase == proven && t.warning != "":
		r.log.Add(slog.LevelWarn, "health rollout: the version passes without a verdict", nil, "version", t.self.Version, "why", t.warning)
	case t.phase == proven && before == onTrial:
		r.log.Add(slog.LevelInfo, "health rollout: the version has passed its trial", nil, "version", t.self.Version)
	}
}

func (r *rollout) resultLocked(mode health.Mode) error {
	t := &r.trial
	switch t.phase {
	case pending:
		return health.NotYet(health.WithReason(errors.New(t.why), reasonWaitsForTrial))
	case onTrial:
		return health.Degraded(health.WithReason(errors.New(t.why), reasonOnTrial))
	case held:
		verdict := health.WithReason(errors.New(r.heldLocked()), reasonBadVersion)
		if r.overruled && mode == health.Enforce {
			return health.Degraded(verdict) // It goes on serving until it has seen that an old replica can.
		}
		return health.NoGrace(verdict)
	default:
		return nil
	}
}

func (r *rollout) heldLocked() string {
	return fmt.Sprintf("version %s is held: %s", printable(r.trial.self.Version), r.trial.bad)
}

// judgesLocked reports whether this replica's requests are being judged as its version's. A nil rollout judges nothing.
func (r *rollout) judgesLocked() bool {
	return r != nil && (r.trial.phase == onTrial || r.trial.phase == held) && time.Now().Before(r.enforcedUntil)
}

// observeLocked is called after each sample. A nil rollout observes nothing.
func (r *rollout) observeLocked() {
	if r != nil && r.trial.phase == onTrial {
		r.trial.inquiry.update(&r.c.history)
	}
}

// Evidence makes the rollout a [witness.Work].
func (r *rollout) Evidence() witness.Evidence {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	switch r.trial.phase {
	case held:
		return witness.Evidence{Away: true, Detail: r.heldLocked()}
	case pending:
		return witness.Evidence{Away: true, Detail: r.trial.why}
	case onTrial:
		return witness.Evidence{Detail: r.trial.why}
	default:
		return witness.Evidence{}
	}
}

// Answer makes the rollout a [witness.Work].
func (r *rollout) Answer(from witness.Asker, text json.RawMessage) json.RawMessage {
	var q rolloutQuestion
	if json.Unmarshal(text, &q) != nil || !isVersion(from.Version) || len(from.ID) > longestName {
		return nil
	}
	c, t := r.c, &r.trial
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	said := rolloutReport{Incumbent: t.phase == unopposed || t.phase == proven}
	if !t.born.IsZero() {
		said.Uptime = now.Sub(t.born)
	}
	if from.Version != t.self.Version {
		said.report = c.reportLocked(q.Span)
		said.Overloaded = c.sampler.condition.reason == reasonSlow && said.Strained
		r.register.hear(from.ID, from.Version, q, &said, now)
	}
	said.Proven = r.register.proven
	return encode(said)
}

// longestName bounds what is remembered of a peer's version and id. No replica can be given a longer version.
const longestName = 128

func isVersion(text string) bool { return text != "" && len(text) <= longestName }
