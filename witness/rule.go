package witness

import (
	"fmt"
	"time"
)

// This file is the rule by which answers become a finding. It does no I/O and
// reads no clock.

type kind uint8

const (
	nothing kind = iota
	ours
	shared
)

type finding struct {
	kind kind
	why  string
}

// An outage lasts from a failure of the inner check to its next pass.
type outage struct {
	began     time.Time // when the first failure was seen
	finding   finding
	oursSince time.Time
	wasShared bool
}

// A tally counts one round's answers, leaving out our own.
type tally struct{ asked, answered, silent, pass, fail int }

func (o *outage) count(answers []answer) (t tally) {
	for _, a := range answers {
		if a.self {
			continue
		}
		t.asked++
		if a.err == nil {
			t.answered++
		}
		switch {
		case a.silent:
			t.silent++
		case a.err != nil:
		case a.ok && a.began.After(o.began): // an earlier pass may predate the outage
			t.pass++
		case !a.ok && a.everPassed: // one that never passed may be misconfigured
			t.fail++
		}
	}
	return t
}

// judge updates the finding. met says that some peer has ever answered: without
// that, silence may be nothing but a wrong network policy.
func (o *outage) judge(t tally, met bool, minPassing float64, now time.Time) {
	const rounding = 1e-9
	votes := fmt.Sprintf("%d of %d peers pass", t.pass, t.pass+t.fail)
	before := o.finding.kind
	switch {
	case t.pass > 0 && float64(t.pass)+rounding >= minPassing*float64(t.pass+t.fail+1):
		o.finding = finding{ours, votes}
	case t.asked > 0 && t.silent == t.asked && met && !o.wasShared:
		o.finding = finding{ours, fmt.Sprintf("%d of %d peers are silent", t.silent, t.asked)}
	case t.fail > 0:
		o.finding, o.wasShared = finding{shared, votes}, true
	case before == nothing:
		o.finding.why = fmt.Sprintf("%d of %d peers answered, %d with a fresh result", t.answered, t.asked, t.pass)
	}
	if o.finding.kind == ours && before != ours {
		o.oursSince = now
	}
}

// settled reports whether the finding can no longer change.
func (o *outage) settled(after time.Duration, now time.Time) bool {
	return o.finding.kind == ours && now.Sub(o.oursSince) >= after
}
