package witness

import (
	"fmt"
	"math"
	"time"

	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
)

// This file is the rule by which answers become a finding. It does no I/O and
// reads no clock.

type kind uint8

const (
	nothing kind = iota
	ours
	shared
	needed // the fault would be ours, but too few peers can take our traffic
)

type finding struct {
	kind kind
	why  string
}

// An outage lasts from a failure of the inner check to its next pass.
type outage struct {
	began     time.Time       // when the first failure was seen
	cause     outcome.Reading // the latest failure
	finding   finding
	oursSince time.Time
	wasShared bool
	settled   bool // the finding can no longer change
}

// A tally counts one round's answers about one dependency, leaving out our own.
type tally struct {
	asked, answered, silent int
	refusal                 error // the first answer that was of no use

	pass    int // since our first failure, and can take our traffic
	early   int // can take it, but last passed before our first failure
	against int // fail, or cannot take it
	unable  int // of those, the ones that do not fail
}

// add counts an answer. has says whether the peer has the dependency; r is its
// result, which is void if it began before oldest.
func (t *tally) add(a answer, r result, has bool, o *outage, oldest time.Time) {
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
	switch {
	case !has, !r.began.IsZero() && r.began.Before(oldest): // it has stopped looking
	case !r.ok && r.everPassed:
		t.against++
	case a.unable:
		t.against++
		t.unable++
	case !r.ok: // it has never passed, and may be misconfigured
	case r.began.After(o.began):
		t.pass++
	default:
		t.early++
	}
}

// wantsMore reports whether the first few answers call for a wide round. young
// says that peers may not have looked since the outage began.
func (t tally) wantsMore(minPassing float64, young bool) bool {
	stillComing := young && t.early > 0 && (t.pass == 0 || t.against == 0)
	return !stillComing && !t.unanimous(minPassing)
}

// unanimous reports whether the first few answers agree so well that a fleet
// on the other side of minPassing would give them less than once in a hundred.
func (t tally) unanimous(minPassing float64) bool {
	unlikely := func(share float64) bool { return math.Pow(share, firstSample) < 0.01 }
	return t.pass == firstSample && unlikely(minPassing) || t.against == firstSample && unlikely(1-minPassing)
}

// contact is what is known of reaching the peers.
type contact struct {
	met       bool      // some peer has answered
	lostSince time.Time // none has since then; zero if one did when last asked
}

// silenceLead is how much sooner than a check we may notice one and the same cut.
const silenceLead = time.Minute

// excuse says why silence is no sign that we are cut off, or else is empty.
func (o *outage) excuse(c contact, cfg *Config) string {
	switch {
	case cfg.StayWhenSilent:
		return "and StayWhenSilent is set"
	case !c.met: // it may be nothing but a wrong network policy
		return "and always were"
	case o.wasShared:
		return "but the outage was shared"
	case !c.lostSince.IsZero() && o.began.Sub(c.lostSince) > silenceLead:
		return fmt.Sprintf("but were so for %v before our failure", o.began.Sub(c.lostSince).Round(time.Second))
	}
	return ""
}

// judge updates the finding. whole says that there was nobody more to ask, or
// that the round was wide.
func (o *outage) judge(t tally, whole bool, c contact, cfg *Config, now time.Time) {
	enough := func(passing int) bool {
		const rounding = 1e-9
		return passing > 0 && float64(passing)+rounding >= cfg.MinPassing*float64(t.pass+t.early+t.against+1)
	}
	votes := fmt.Sprintf("%d of %d peers pass", t.pass, t.pass+t.early+t.against)
	if t.unable > 0 {
		votes += " and can take traffic"
	}
	silence, excuse := fmt.Sprintf("%d of %d peers are silent", t.silent, t.asked), o.excuse(c, cfg)
	allSilent := t.asked > 0 && t.silent == t.asked

	var found finding
	switch {
	case !whole && !t.unanimous(cfg.MinPassing) && (t.pass > 0 || t.against == 0):
		found.why = fmt.Sprintf("%d of the first %d peers pass, and more will be asked", t.pass, t.asked)
	case enough(t.pass):
		found = finding{ours, votes}
	case allSilent && excuse == "":
		found = finding{ours, silence}
	case allSilent:
		found.why = silence + ", " + excuse
	case t.unable > 0 && !enough(t.pass+t.early) && enough(t.pass+t.early+t.unable):
		found = finding{needed, fmt.Sprintf("%d of %d peers are not ready, or fail another check", t.unable, t.pass+t.early+t.against)}
	case t.against > 0 && !enough(t.pass+t.early):
		found, o.wasShared = finding{shared, votes}, true
	default:
		found.why = fmt.Sprintf("%d of %d peers answered, %d with a fresh result", t.answered, t.asked, t.pass)
		if t.answered == 0 && t.refusal != nil {
			found.why += " (" + safetext.Error(t.refusal, 80) + ")"
		}
	}

	if found.kind == ours && o.finding.kind != ours {
		o.oursSince = now
	}
	if found.kind != nothing || o.finding.kind == nothing {
		o.finding = found
	}
	o.settled = found.kind == ours && now.Sub(o.oursSince) >= cfg.SettleAfter
}
