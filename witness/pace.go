package witness

import "time"

const (
	firstSample = 8  // peers that are asked in a round,
	wideSample  = 64 // unless the last round's first answers disagreed

	roundGap    = time.Second            // between rounds, at least
	outageShare = roundGap / firstSample // of time, for each request in an outage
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
	if earliest := now.Add(-time.Duration(requests) * outageShare); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
}

// take pays for a round, and returns its size; or zero if none is due. With
// credit, it may be paid for afterwards.
func (p *pace) take(now time.Time, credit bool) int {
	p.saveAtMost(wideSample, now)
	size := max(p.wide, firstSample)
	paidUntil := p.paidUntil.Add(time.Duration(size) * outageShare)
	if paidUntil.After(now) && (!credit || p.paidUntil.After(now)) || now.Sub(p.lastRound) < roundGap {
		return 0
	}
	p.paidUntil, p.lastRound = paidUntil, now
	return size
}
