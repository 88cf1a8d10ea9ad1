package witness

import (
	"time"
)

// This file follows one dependency's outage from round to round. It does no I/O and reads no clock.

// A conclusion says whose fault a failure is.
type conclusion uint8

const (
	// noEvidence means that the answers show nothing.
	noEvidence conclusion = iota

	// cutOff means that the peers pass, and can take our traffic.
	cutOff

	// longCutOff means that they did so for so long that our state is older than theirs.
	longCutOff

	// isolated means that all peers are silent.
	isolated

	// shared means that too many peers fail as well.
	shared

	// stillNeeded means that the fault would be ours, but too few peers can take our traffic.
	stillNeeded
)

// leaves reports whether the conclusion makes the check fail.
func (c conclusion) leaves() bool { return c == cutOff || c == longCutOff || c == isolated }

// A finding is a conclusion, with the figures that led to it.
type finding struct {
	conclusion conclusion
	why        string
}

// A role is what a replica has to do with a dependency. It decides which rule applies.
type role uint8

const (
	// stateful means that it keeps state from the dependency, which can grow old.
	stateful role = iota

	// stateless means that it keeps nothing.
	stateless

	// newcomer means that it keeps nothing, and has never reached the dependency.
	newcomer
)

// An outage lasts from a failure of the inner check to its next pass.
type outage struct {
	role  role
	began time.Time // This is when the first failure was seen.
	cause error     // This is the latest failure.

	// heldUntil is when the cause allows the dependency to be asked again.
	heldUntil time.Time

	// refused says that the cause is a refusal of our credentials.
	refused bool

	// misconfigured says that a newcomer has shown a fault of its own, which no later outage excuses.
	misconfigured bool

	finding     finding
	concludedAt time.Time // This is when the finding's conclusion was first reached.
	confirmedAt time.Time // This is when a round last gave it.
	sharedAt    time.Time // This is when others last failed too. It is zero if they never did.
}

// A round holds what is known beside the answers.
type round struct {
	now time.Time

	// complete says that there was nobody more to ask, or that the round was wide.
	complete bool

	// mayBeSlow says that no request has gone wholly unanswered since the last answer came.
	mayBeSlow bool

	// oldList says that the list of peers may be from before a rollout.
	oldList bool

	contact contact
}

// contact is what is known of reaching the peers.
type contact struct {
	met       bool      // Some peer has answered, at some time.
	lostSince time.Time // None has answered since then. It is zero if one did when last asked.
}

// findingLife is how long a finding outlasts rounds that show nothing.
const findingLife = 30 * time.Second

// A judgement is what one round makes of an outage.
type judgement struct {
	finding finding

	// oldFindingStands says that the finding so far holds if this one shows nothing.
	oldFindingStands bool

	// askMore says that the first few answers call for a wide round.
	askMore bool
}

// judge picks the rule for the outage, and applies it. all counts every answer, and first only
// the first few. young says that peers may not have looked since the outage began.
func (o *outage) judge(all, first tally, r round, cfg *Config, young bool) judgement {
	recent := r.now.Sub(o.confirmedAt) < findingLife
	switch {
	case o.refused && all.failing > 0 && all.refusedToo*2 < all.failing:
		return judgement{finding: ruleForRefusal(all, cfg), askMore: true}
	case o.misconfigured && (!o.refused || all.refusedToo == 0):
		return judgement{finding: finding{cutOff, "it has failed while they passed"}}
	case o.role == newcomer:
		return judgement{
			finding: ruleForNewcomer(all, r, cfg),
			// When all who knew the dependency have gone, nobody can show that it is back.
			oldFindingStands: true,
			askMore:          first.veterans() == 0 || first.veteransDisagree(),
		}
	case o.finding.conclusion == longCutOff:
		return judgement{
			finding:          ruleForOldState(o.finding, all, r, cfg),
			oldFindingStands: recent,
			askMore:          !first.manyServe(cfg),
		}
	}
	j := judgement{
		finding:          ruleForVeteran(all, r, cfg, o.whySilenceProvesNothing(r, cfg)),
		oldFindingStands: recent,
		askMore:          first.wantsMore(cfg.MinPassing, young),
	}
	if o.finding.conclusion == isolated {
		j.oldFindingStands = !r.complete && all.allSilent()
	}
	return j
}

// accept makes a round's judgement the outage's finding.
func (o *outage) accept(j judgement, now time.Time, settleAfter time.Duration) {
	found := j.finding
	if found.conclusion == noEvidence && o.finding.conclusion != noEvidence && j.oldFindingStands {
		return
	}
	if found.conclusion != o.finding.conclusion {
		o.concludedAt = now
	} else if found.conclusion == cutOff && o.role == stateful && now.Sub(o.concludedAt) >= settleAfter {
		found.conclusion = longCutOff
	}
	o.finding = found
	o.confirmedAt = now
	if found.conclusion == shared {
		o.sharedAt = now
	}
	if o.role == newcomer && found.conclusion == cutOff && (o.refused || now.Sub(o.concludedAt) >= findingLife) {
		o.misconfigured = true
	}
}

// needsRound reports whether the outage calls for asking now. Some findings change so
// seldom that they are confirmed less often.
func (o *outage) needsRound(now time.Time) bool {
	switch conclusion := o.finding.conclusion; {
	case conclusion == longCutOff,
		conclusion == cutOff && o.role == newcomer:
		return now.Sub(o.confirmedAt) >= 4*time.Second
	}
	return true
}
