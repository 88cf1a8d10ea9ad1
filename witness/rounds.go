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

// investigate holds a round if one is due, and returns the finding. If Config.Client has
// crashed, it returns that error too.
func (f *Fleet) investigate(ctx context.Context, o *outage) (_ finding, crash error) {
	var size int
	isDue := func(now time.Time) bool {
		if o.needsRound(now) {
			size = f.pace.take(now, o.role == compared) // Real requests are failing meanwhile.
		}
		return size > 0
	}
	if f.takeTurn(isDue) {
		crash = f.holdRound(ctx, size)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return o.finding, crash
}

// holdRound asks that many peers, and gives their answers to the guards. It ends the turn.
func (f *Fleet) holdRound(ctx context.Context, size int) (crash error) {
	defer f.endTurn()
	disturbed := checkkit.Disturbed(ctx)
	ctx, cancel := withAskTime(ctx)
	defer cancel()
	f.roster.refresh(ctx)
	sent := time.Now()
	answers := f.askAll(ctx, f.roster.sample(size))
	if crash := crashIn(answers); crash != nil {
		return crash
	}
	if disturbed() {
		return nil // We were cancelled or frozen, so the silence is not the peers'.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.noteContactLocked(answers)
	f.judgeLocked(answers, sent)
	return nil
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
	answers = slices.DeleteFunc(answers, func(a answer) bool { return a.self })
	r := round{
		now:      time.Now(),
		complete: len(answers) >= min(available, wideSample-1), // One may have been ourselves.
		sampled:  f.roster.listed > wideSample,
		oldList:  f.roster.mayBeOld(),
		contact:  f.contact,
	}
	f.pace.wide = 0
	for _, g := range f.troubledLocked(sent) {
		o := g.outage
		oldest := sent.Add(-g.shelfLifeLocked())
		if g.role == compared {
			oldest = time.Time{} // Its evidence is made when it is asked for.
		}
		var all, first tally
		for i, a := range answers {
			all.add(a, g.name, o.began, oldest)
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
