package witness

import (
	"math"
	"time"
)

// A tally counts one round's answers about one dependency, leaving out our own.
type tally struct {
	asked, answered, silent int
	refusal                 error // This is the first answer that was of no use.

	// A peer is in one of these five at most.
	passing       int // It has passed since our first failure, and can take our traffic.
	passedEarlier int // It can take our traffic, but last passed before our first failure.
	noResult      int // It can take our traffic, but has no result.
	failing       int // It fails, and has passed before.
	unable        int // It does not fail, but cannot take our traffic.

	working int // These pass, whether or not they can take our traffic.
	serving int // These take their own traffic.

	// These two count peers whose real work fails badly.
	leftFirst int // They have left, and have the right of way.
	ahead     int // They have left, or have the right of way.
}

// add counts an answer about the dependency called name. ourFailure is when we first failed,
// and a result that began before oldest is void.
func (t *tally) add(a answer, name string, ourFailure, oldest time.Time) {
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

	v, hasCheck := a.checks[name]
	if !hasCheck {
		v.out = a.out
	}
	if !v.out {
		t.serving++
	}
	hasStoppedLooking := !v.began.IsZero() && v.began.Before(oldest)
	if hasCheck && !hasStoppedLooking {
		t.addVote(v, a.first, ourFailure)
	}
}

func (t *tally) addVote(v vote, hasRightOfWay bool, ourFailure time.Time) {
	if v.ok {
		t.working++
	}
	if v.leaving && (v.unable || hasRightOfWay) {
		t.ahead++
	}
	if v.leaving && v.unable && hasRightOfWay {
		t.leftFirst++
	}
	switch {
	case !v.ok && v.everPassed:
		t.failing++
	case v.unable:
		t.unable++
	case v.began.IsZero():
		t.noResult++
	case !v.ok: // It has never passed, and may be misconfigured.
	case v.began.After(ourFailure):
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

// settleIt reports whether the first few answers are enough to go by. Those that speak
// only against leaving are, since staying a little longer does little harm.
func (t tally) settleIt(minPassing float64) bool {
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
