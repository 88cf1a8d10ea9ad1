package witness

import (
	"math"
	"slices"
	"time"
)

// A tally counts one round's answers about one dependency, leaving out our own.
type tally struct {
	asked, answered, silent int
	refusal                 error // This is the first answer that was of no use.

	// A peer is in one of these four at most.
	passing       int // It has passed since our first failure, and can take our traffic.
	passedEarlier int // It can take our traffic, but last passed before our first failure.
	failing       int // It fails, and has passed before.
	unable        int // It does not fail, but cannot take our traffic.

	working int // These pass, whether or not they can take our traffic.
	serving int // These take their own traffic.

	// away counts those that do not fail, and are out on purpose. They are no part of the
	// fleet's capacity, and so have no vote.
	away int

	refusedToo           int // These fail for their credentials, or do not say why.
	veteransOfOurVersion int // These have ever reached the dependency, and have our version if we have one.
}

// A ballot says what a round's answers are counted for.
type ballot struct {
	name       string    // It is that of the dependency.
	ourFailure time.Time // This is when we first failed.
	oldest     time.Time // A result that began before this is void.
	version    string    // It is our own.

	// sharedTrouble names the other dependencies that are down for everyone, us included.
	sharedTrouble []string
}

func (t *tally) add(a answer, b ballot) {
	t.asked++
	if a.silent {
		t.silent++
	}
	if a.err != nil {
		if t.refusal == nil && !a.silent {
			t.refusal = a.err
		}
		return
	}
	t.answered++

	v, hasCheck := a.checks[b.name]
	if !hasCheck {
		v.out = a.out
	}
	if !v.out {
		t.serving++
	}
	hasStoppedLooking := !v.began.IsZero() && v.began.Before(b.oldest)
	if hasCheck && !hasStoppedLooking {
		t.addVote(a, v, b)
	}
}

func (t *tally) addVote(a answer, v vote, b ballot) {
	if v.ok {
		t.working++
	}
	if v.everPassed && (b.version == "" || a.detail.Version == b.version) {
		t.veteransOfOurVersion++
	}
	switch {
	case !v.ok && v.everPassed:
		t.failing++
		if a.detail.Refused == nil || slices.Contains(a.detail.Refused, b.name) {
			t.refusedToo++
		}
	case a.away:
		t.away++
	case !a.canTakeOver(v, b.sharedTrouble):
		t.unable++
	case !v.ok: // It has no result, or has never passed and may be misconfigured.
	case v.began.After(b.ourFailure):
		t.passing++
	default:
		t.passedEarlier++
	}
}

// against counts the peers that speak against our leaving.
func (t tally) against() int { return t.failing + t.unable }

func (t tally) allSilent() bool { return t.asked > 0 && t.silent == t.asked }

// veterans counts the peers that have ever reached the dependency.
func (t tally) veterans() int { return t.working + t.failing }

func (t tally) veteransDisagree() bool { return t.working > 0 && t.failing > 0 }

// manyServe asks for only half the share that made us leave, so that a fleet at that
// share does not come and go.
func (t tally) manyServe(cfg *Config) bool {
	return t.serving > 0 && atLeast(t.serving, cfg.MinPassing/2, t.answered+1)
}

// atLeast reports whether some are at least that share of all.
func atLeast(some int, share float64, all int) bool {
	const rounding = 1e-9
	return float64(some)+rounding >= share*float64(all)
}

// areConclusive reports whether the first few answers are enough to go by. Those that speak
// only against leaving are, since staying a little longer does little harm.
func (t tally) areConclusive(minPassing float64) bool {
	onlyAgainst := t.passing == 0 && t.against() > 0
	return onlyAgainst || t.unanimous(minPassing)
}

// wantsMore reports whether the first few answers call for a wide round. young
// says that peers may not have looked since the outage began.
func (t tally) wantsMore(minPassing float64, young bool) bool {
	disagree := t.passing > 0 && t.against() > 0
	stillComing := young && t.passedEarlier > 0 && !disagree
	return !stillComing && !t.unanimous(minPassing)
}

// unanimous reports whether the first few answers agree so well that a fleet
// on the other side of minPassing would give them less than once in a hundred.
func (t tally) unanimous(minPassing float64) bool {
	unlikely := func(share float64) bool { return math.Pow(share, firstSample) < 0.01 }
	allFor := t.passing == firstSample && unlikely(minPassing)
	allAgainst := t.against() == firstSample && unlikely(1-minPassing)
	return allFor || allAgainst
}
