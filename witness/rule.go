package witness

import (
	"fmt"
	"time"

	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
)

// This file is the rule by which answers become a finding. It does no I/O and
// reads no clock. A finding lasts only as long as its evidence.

type kind uint8

const (
	nothing  kind = iota
	ours          // peers pass
	settled       // they did so for so long that our state is older than theirs
	isolated      // all peers are silent
	shared
	needed // the fault would be ours, but too few peers can take our traffic
)

func (k kind) leaves() bool { return k == ours || k == settled || k == isolated }

type finding struct {
	kind kind
	why  string
}

// A stake is what a replica has to lose, which decides the rule.
type stake uint8

const (
	stateful  stake = iota
	stateless       // it keeps nothing that could be old
	newcomer        // stateless, and it has never passed
	compared        // its real work fails
)

// An outage lasts from a failure of the inner check to its next pass.
type outage struct {
	stake stake
	began time.Time       // when the first failure was seen
	cause outcome.Reading // the latest failure

	finding          finding
	since, confirmed time.Time // of the finding's kind
	sharedAt         time.Time // when others last failed too; zero if they never did
}

// A round is what is known beside the answers.
type round struct {
	now     time.Time
	whole   bool // there was nobody more to ask, or the round was wide
	sampled bool // more peers are listed than were asked
	oldList bool // the list may be from before a rollout
	contact contact
}

// contact is what is known of reaching the peers.
type contact struct {
	met       bool      // some peer has answered
	lostSince time.Time // none has since then; zero if one did when last asked
}

const (
	silenceLead  = time.Minute      // how much sooner than a check we may notice one and the same cut
	evidenceLife = 30 * time.Second // for which a finding outlasts rounds that show nothing
)

// judge updates the finding, and reports whether the first few answers call for a wide round.
func (o *outage) judge(all, first tally, r round, cfg *Config, young bool) (wantsMore bool) {
	var found finding
	stands := r.now.Sub(o.confirmed) < evidenceLife
	switch {
	case o.stake == compared:
		found, wantsMore = o.compare(all, r, cfg), first.failing <= first.pass && first.pass > 0
		stands = stands && !r.whole
	case o.stake == newcomer:
		// When all who knew the dependency have gone, nobody can show that it is back.
		found, wantsMore, stands = all.admitNewcomer(r, cfg), first.failing+first.working == 0 || first.failing*first.working > 0, true
	case o.finding.kind == settled:
		found, wantsMore = o.review(all, r, cfg), !first.manyServe(cfg)
	default:
		found, wantsMore = o.blame(all, r, cfg), first.wantsMore(cfg.MinPassing, young)
		if o.finding.kind == isolated {
			stands = !r.whole && all.allSilent()
		}
	}
	switch {
	case found.kind == nothing && o.finding.kind != nothing && stands:
		return wantsMore
	case found.kind != o.finding.kind:
		o.since = r.now
	case found.kind == ours && o.stake == stateful && r.now.Sub(o.since) >= cfg.SettleAfter:
		found.kind = settled
	}
	if o.finding, o.confirmed = found, r.now; found.kind == shared {
		o.sharedAt = r.now
	}
	return wantsMore
}

// blame is the rule for a replica that has reached the dependency before.
func (o *outage) blame(t tally, r round, cfg *Config) finding {
	voters := t.pass + t.early + t.against()
	enough := func(passing int) bool { return passing > 0 && atLeast(passing, cfg.MinPassing, voters+1) }
	votes := fmt.Sprintf("%d of %d peers pass", t.pass, voters)
	if t.unable > 0 {
		votes += " and can take traffic"
	}
	switch {
	case !r.whole && !t.unanimous(cfg.MinPassing) && (t.pass > 0 || t.against() == 0):
		return t.undecided()
	case enough(t.pass):
		return finding{ours, votes}
	case t.allSilent():
		silence := fmt.Sprintf("%d of %d peers are silent", t.silent, t.asked)
		if excuse := o.excuse(r, cfg); excuse != "" {
			return finding{nothing, silence + ", " + excuse}
		}
		return finding{isolated, silence}
	case t.unable > 0 && !enough(t.pass+t.early) && enough(t.pass+t.early+t.unable):
		return finding{needed, fmt.Sprintf("%d of %d peers are not ready, or fail another check", t.unable, voters)}
	case t.against() > 0 && !enough(t.pass+t.early):
		return finding{shared, votes}
	}
	return t.inconclusive()
}

// excuse says why silence is no sign that we are cut off, or else is empty.
func (o *outage) excuse(r round, cfg *Config) string {
	switch c := r.contact; {
	case cfg.StayWhenSilent:
		return "and StayWhenSilent is set"
	case !c.met: // it may be nothing but a wrong network policy
		return "and always were"
	case !o.sharedAt.IsZero():
		return "but the outage was shared"
	case r.oldList:
		return "but their list lacks this replica, so it is old"
	case !c.lostSince.IsZero() && o.began.Sub(c.lostSince) > silenceLead:
		return fmt.Sprintf("but were so for %v before our failure", o.began.Sub(c.lostSince).Round(time.Second))
	}
	return ""
}

// review keeps a replica whose state is old out, as long as others serve.
func (o *outage) review(t tally, r round, cfg *Config) finding {
	switch {
	case t.pass > 0 && t.manyServe(cfg):
		return finding{settled, fmt.Sprintf("%d of %d peers pass", t.pass, t.pass+t.early+t.against())}
	case t.manyServe(cfg):
		return finding{settled, fmt.Sprintf("since before the others failed, and %d of %d peers serve", t.serving, t.answered)}
	case t.allSilent() && !r.oldList:
		return o.finding
	case t.answered > 0 && r.whole:
		return finding{needed, fmt.Sprintf("only %d of %d peers serve", t.serving, t.answered)}
	}
	return t.inconclusive()
}

// admitNewcomer goes only by peers that have reached the dependency, since the others
// may have our own mistake.
func (t tally) admitNewcomer(r round, cfg *Config) finding {
	veterans := t.working + t.failing
	votes := fmt.Sprintf("%d of the %d peers that have ever reached it pass", t.working, veterans)
	switch {
	case veterans == 0 || !r.whole && t.working*t.failing > 0:
		return t.inconclusive()
	case t.working > 0 && atLeast(t.working, min(cfg.MinPassing, 0.5), veterans):
		return finding{ours, votes}
	}
	return finding{shared, votes}
}

// sharedRest is how long after a shared failure no replica's real work is blamed: such
// a fault does not end everywhere at once.
const sharedRest = 30 * time.Second

// compare is the rule for real work, which strangers can make fail.
func (o *outage) compare(t tally, r round, cfg *Config) finding {
	size, share := t.answered+1, 4
	if r.sampled {
		share = 8 // so that a lucky sample cannot pass the quarter
	}
	ahead := t.ahead
	if o.finding.kind == ours {
		ahead = t.leftFirst // we keep our place, unless too many took one at once
	}
	votes := fmt.Sprintf("of %d peers, %d clearly work and %d fail", t.answered, t.pass, t.failing)
	switch {
	case t.failing > t.pass && t.failing+1 > size/share:
		return finding{shared, votes}
	case !r.whole:
		return t.undecided()
	case ahead+1 > max(size/share, 1) || !atLeast(t.pass+t.early+t.idle, cfg.MinPassing, size+t.silent) && t.unable+t.silent > 0:
		return finding{needed, fmt.Sprintf("%s; %d cannot take traffic", votes, t.unable+t.silent+ahead)}
	case t.pass == 0 || t.pass < t.early+t.idle || t.pass < 2*t.failing:
		return finding{nothing, votes}
	case r.now.Sub(o.sharedAt) < sharedRest:
		return finding{nothing, votes + ", but they failed too a moment ago"}
	}
	return finding{ours, votes}
}

func (t tally) undecided() finding {
	return finding{nothing, fmt.Sprintf("%d of the first %d peers pass, and more will be asked", t.pass, t.asked)}
}

func (t tally) inconclusive() finding {
	why := fmt.Sprintf("%d of %d peers answered, %d with a fresh result", t.answered, t.asked, t.pass)
	if t.answered == 0 && t.refusal != nil {
		why += " (" + safetext.Error(t.refusal, 80) + ")"
	}
	return finding{nothing, why}
}
