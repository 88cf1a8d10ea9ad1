package witness

import "time"

const (
	// firstSample is how many peers a round asks, unless the last round's first answers disagreed.
	firstSample = 8

	// wideSample is how many it asks then.
	wideSample = 64

	// roundGap is the least time between two rounds.
	roundGap = time.Second

	// timePerRequest is how much time pays for one request in an outage.
	timePerRequest = roundGap / firstSample
)

// A pace keeps the requests of an outage to an average of eight a second. They
// are paid for in advance: a wide round waits until its time has been saved up.
type pace struct {
	paidUntil time.Time
	lastRound time.Time
	wide      int // the size of the next round, if it is to be wide
}

// restart begins an outage with enough saved for one small round.
func (p *pace) restart(now time.Time) {
	p.wide = 0
	p.saveAtMost(firstSample, now)
}

func (p *pace) saveAtMost(requests int, now time.Time) {
	if earliest := now.Add(-time.Duration(requests) * timePerRequest); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
}

// take pays for a round, and returns its size; or zero if none is due. With
// credit, it may be paid for afterwards.
func (p *pace) take(now time.Time, credit bool) int {
	p.saveAtMost(wideSample, now)
	size := max(p.wide, firstSample)
	paidUntil := p.paidUntil.Add(time.Duration(size) * timePerRequest)
	savedUp := !paidUntil.After(now)
	mayBorrow := credit && !p.paidUntil.After(now)
	affordable := savedUp || mayBorrow
	if !affordable || now.Sub(p.lastRound) < roundGap {
		return 0
	}
	p.paidUntil = paidUntil
	p.lastRound = now
	return size
}
