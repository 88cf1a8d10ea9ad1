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

// takeForOutage pays for an outage's next round, and returns its size, or zero if none is due.
func (p *pace) takeForOutage(now time.Time) int {
	p.saveAtMost(wideSample, now)
	size := max(p.wide, firstSample)
	savedUp := !p.paidUntil.Add(time.Duration(size) * timePerRequest).After(now)
	if !savedUp || !p.take(size, now) {
		return 0
	}
	return size
}

// takeOnCredit reports whether a round may be held, and paid for afterwards. That is for
// questions about real requests, which are failing meanwhile.
func (p *pace) takeOnCredit(size int, now time.Time) bool {
	p.saveAtMost(wideSample, now)
	return !p.paidUntil.After(now) && p.take(size, now)
}

func (p *pace) take(size int, now time.Time) bool {
	if size > 1 {
		if now.Sub(p.lastRound) < roundGap {
			return false
		}
		p.lastRound = now
	}
	p.paidUntil = p.paidUntil.Add(time.Duration(size) * timePerRequest)
	return true
}
