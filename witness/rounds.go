package witness

import (
	"context"
	"slices"
	"time"

	"github.com/health/health/checkkit"
)

// This file holds the rounds of asking in an outage. One round serves every guard that is in trouble.

// maxAskTime is the longest that an attempt waits for the peers.
const maxAskTime = 2 * time.Second

// roundFacts are what the latest round has shown of the fleet as a whole.
type roundFacts struct {
	now          time.Time
	complete     bool // See round.
	listed       int  // This many addresses are listed in all.
	lookupFailed bool
	someReady    bool // A peer that has answered is ready.
}

// investigate holds a round if one is due, and returns the finding. If Config.Client has
// crashed, it returns that error too.
func (f *Fleet) investigate(ctx context.Context, o *outage) (_ finding, crash error) {
	var size int
	isDue := func(now time.Time) bool {
		if o.needsRound(now) {
			size = f.pace.takeForOutage(now)
		}
		return size > 0
	}
	if f.takeTurn(isDue) {
		_, crash = f.holdRound(ctx, size, question{})
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return o.finding, crash
}

// askNow holds a round unless one is under way, or the pace forbids it. The answers are nil then.
func (f *Fleet) askNow(ctx context.Context, size int, q question) (_ []answer, crash error) {
	isDue := func(now time.Time) bool {
		if size > 1 && f.pace.wide > size {
			size = f.pace.wide // An outage is waiting for a wide round, which this one would put off.
		}
		expected := size
		if f.lastRound.listed > 0 {
			expected = min(size, f.lastRound.listed)
		}
		return f.pace.takeOnCredit(expected, now)
	}
	if !f.takeTurn(isDue) {
		return nil, nil
	}
	return f.holdRound(ctx, size, q)
}

// holdRound asks that many peers, gives their answers to the guards, and ends the turn. It returns
// the answers of all but ourselves, or nil if they prove nothing.
func (f *Fleet) holdRound(ctx context.Context, size int, q question) (_ []answer, crash error) {
	defer f.endTurn()
	disturbed := checkkit.Disturbed(ctx)
	ctx, cancel := withAskTime(ctx)
	defer cancel()
	f.roster.refresh(ctx)
	urls := f.roster.sample(size)
	isSpotCheck := size == int(OnePeer)
	if isSpotCheck {
		urls = f.roster.nextInTurn()
	}
	sent := time.Now()
	answers := f.askAll(ctx, urls, q)
	if crash := crashIn(answers); crash != nil {
		return nil, crash
	}
	if disturbed() {
		return nil, nil // We were cancelled or frozen, so the silence is not the peers'.
	}
	answers = slices.DeleteFunc(answers, func(a answer) bool { return a.self })
	if isSpotCheck {
		return answers, nil // One answer is no evidence of anything.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.noteContactLocked(answers)
	f.judgeLocked(answers, sent)
	return answers, nil
}

// troubledLocked returns the guards that have a finding to make.
func (f *Fleet) troubledLocked(now time.Time) (troubled []*guard) {
	for _, g := range f.guards {
		if g.outage != nil && g.runsLocked(now) {
			troubled = append(troubled, g)
		}
	}
	return troubled
}

// judgeLocked gives a round's answers to each of those. The caller has the turn.
func (f *Fleet) judgeLocked(answers []answer, sent time.Time) {
	available := len(f.roster.sample(wideSample))
	r := round{
		now:       time.Now(),
		complete:  len(answers) >= min(available, wideSample-1), // One may have been ourselves.
		mayBeSlow: !f.lastUnanswered.After(f.lastAnswer),
		oldList:   f.roster.mayBeOld(),
		contact:   f.contact,
	}
	f.lastRound = roundFacts{
		now:          r.now,
		complete:     r.complete,
		listed:       f.roster.listed,
		lookupFailed: f.roster.hasNoList(),
		someReady:    slices.ContainsFunc(answers, func(a answer) bool { return a.err == nil && !a.out }),
	}
	f.pace.wide = 0
	sharedTrouble := f.sharedTroubleLocked()
	for _, g := range f.troubledLocked(sent) {
		o := g.outage
		b := ballot{
			name:          g.name,
			ourFailure:    o.began,
			oldest:        sent.Add(-g.shelfLifeLocked()),
			version:       f.cfg.Version,
			sharedTrouble: sharedTrouble,
		}
		var all, first tally
		for i, a := range answers {
			all.add(a, b)
			if i < firstSample {
				first = all
			}
		}
		young := sent.Sub(o.began) < g.period
		j := o.judge(all, first, r, &f.cfg, young)
		o.accept(j, r.now, f.cfg.SettleAfter)
		if j.askMore {
			f.pace.wide = available
		}
	}
}

// sharedTroubleLocked names the dependencies that we have found to be down for everyone.
func (f *Fleet) sharedTroubleLocked() (names []string) {
	for _, g := range f.troubledLocked(time.Now()) {
		if g.outage.finding.conclusion == shared {
			names = append(names, g.name)
		}
	}
	return names
}

func (f *Fleet) noteContactLocked(answers []answer) {
	if slices.ContainsFunc(answers, answer.fromPeer) {
		f.contact = contact{met: true}
		f.trouble = nil
	} else if f.contact.lostSince.IsZero() {
		f.contact.lostSince = time.Now()
	}
}

// takeTurn reports whether the caller may ask the peers: nobody else is asking, and
// isDueLocked agrees. The caller then owns the roster until it calls endTurn.
func (f *Fleet) takeTurn(isDueLocked func(now time.Time) bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.asking || !isDueLocked(time.Now()) {
		return false
	}
	f.asking = true
	return true
}

func (f *Fleet) endTurn() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asking = false
}

// withAskTime leaves enough of the attempt to return a result.
func withAskTime(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(checkkit.TimeLeft(ctx)*4/5, maxAskTime))
}
