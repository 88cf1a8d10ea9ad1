package witness

import (
	"math"
	"time"
)

// A tally counts one round's answers about one dependency, leaving out our own.
type tally struct {
	asked, answered, silent int
	refusal                 error // the first answer that was of no use

	// A peer is in one of these at most.
	pass    int // since our first failure, and can take our traffic
	early   int // can take it, but last passed before our first failure
	idle    int // can take it, but has no result
	failing int // and has passed before
	unable  int // does not fail, but cannot take our traffic

	working int // pass, whether or not they can take our traffic
	serving int // take their own

	// Of those whose real work fails badly:
	leftFirst int // have left, and have the right of way
	ahead     int // have left, or have the right of way
}

// add counts an answer about name. began is our first failure, and a result that began
// before oldest is void.
func (t *tally) add(a answer, name string, began, oldest time.Time) {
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
	v, has := a.checks[name]
	// An earlier release does not say that it is out, but it is until it has passed.
	if has && !v.out && (v.everPassed || !v.unable) || !has && !a.out {
		t.serving++
	}
	if !has || !v.began.IsZero() && v.began.Before(oldest) {
		return // it has stopped looking
	}
	if v.ok {
		t.working++
	}
	if v.leaving && (v.unable || a.first) {
		t.ahead++
	}
	if v.leaving && v.unable && a.first {
		t.leftFirst++
	}
	switch {
	case !v.ok && v.everPassed:
		t.failing++
	case v.unable:
		t.unable++
	case v.began.IsZero():
		t.idle++
	case !v.ok: // it has never passed, and may be misconfigured
	case v.began.After(began):
		t.pass++
	default:
		t.early++
	}
}

func (t tally) against() int    { return t.failing + t.unable }
func (t tally) allSilent() bool { return t.asked > 0 && t.silent == t.asked }

// manyServe asks for only half the share that made us leave, so that a fleet at that
// share does not come and go.
func (t tally) manyServe(cfg *Config) bool {
	return t.serving > 0 && atLeast(t.serving, cfg.MinPassing/2, t.answered+1)
}

func atLeast(some int, share float64, all int) bool {
	const rounding = 1e-9
	return float64(some)+rounding >= share*float64(all)
}

// wantsMore reports whether the first few answers call for a wide round. young
// says that peers may not have looked since the outage began.
func (t tally) wantsMore(minPassing float64, young bool) bool {
	stillComing := young && t.early > 0 && (t.pass == 0 || t.against() == 0)
	return !stillComing && !t.unanimous(minPassing)
}

// unanimous reports whether the first few answers agree so well that a fleet
// on the other side of minPassing would give them less than once in a hundred.
func (t tally) unanimous(minPassing float64) bool {
	unlikely := func(share float64) bool { return math.Pow(share, firstSample) < 0.01 }
	return t.pass == firstSample && unlikely(minPassing) || t.against() == firstSample && unlikely(1-minPassing)
}
