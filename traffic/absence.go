package traffic

import (
	"slices"
	"time"

	"github.com/health/health/internal/compare"
)

// This file weighs a replica's absence against its presence. It does no I/O and reads no clock.
//
// Nobody knows beforehand whether the peers have room for a replica's work, so it leaves and watches
// them. If its absence is the greater harm, it returns, and stays for a while.

const (
	// After a rest that did more harm than good, the replica stays for firstReprieve, and then for
	// twice as long each time.
	firstReprieve   = 5 * time.Minute
	longestReprieve = 40 * time.Minute

	// costSpan is how far back the peers look to tell what our absence costs.
	costSpan = 3 * time.Second
)

// A presence is how the fleet did while the faulty replica served.
type presence struct {
	peers compare.Summary

	// cost is the share of the fleet's requests that suffered here, and loss the part of that which was lost.
	cost, loss float64

	// delay is the time that our late answers added to the fleet's average. It is zero unless we were only slow.
	delay time.Duration
}

// presenceOf returns the harm that an inquiry has found.
func presenceOf(q *inquiry, peers []peer) presence {
	p := presence{peers: pooled(peers)}
	ourPart := float64(q.ours.Count()) / float64(q.ours.Count()+p.peers.Count())
	p.cost, p.loss = ourPart*q.found.Excess, ourPart*q.found.Lost
	if q.isOnlySlow() {
		p.delay = time.Duration(p.cost * float64(q.found.Delay()))
	}
	return p
}

// An absence is how the peers do without us, beside how they did before.
type absence struct {
	cost       float64 // This share of their requests suffers, beyond those that did.
	queuesGrow bool    // The trouble is that they answer late.
}

// isOutweighed reports whether the peers' answers show an absence that is about as bad as our presence was, or worse.
func (p *presence) isOutweighed(peers []peer) (absence, bool) {
	const fewest = 5
	theirs := pooled(peers)
	now := compare.Compare(theirs, p.peers, compare.BetweenReplicas())
	requests := float64(now.Requests)
	suffersAsMuch := now.Excess*requests >= fewest && now.Excess >= max(0.8*p.cost, 0.02)
	losesMore := now.Lost*requests >= fewest && now.Lost >= p.loss+0.02
	waitsLonger := p.mostWaitLongerThanWithUs(theirs)

	found := absence{cost: now.Excess, queuesGrow: waitsLonger || now.Kind == compare.ByTime}
	return found, suffersAsMuch || losesMore || waitsLonger
}

// mostWaitLongerThanWithUs reports whether most of the peers' requests are delayed by more than we delayed
// the average request. That shows seconds before they count as slow, and clients need those seconds to come back.
func (p *presence) mostWaitLongerThanWithUs(theirs compare.Summary) bool {
	if p.delay == 0 {
		return false
	}
	now := compare.Compare(theirs, p.peers, compare.Rules{SlowFactor: 2, SlowMargin: max(p.delay, mightBeSlow)})
	return now.Verdict == compare.Worse && now.Kind == compare.ByTime && now.Excess >= 0.5
}

// A reprieve is a time in which a faulty replica stays, because its absence was worse. The zero value means none.
type reprieve struct {
	length  time.Duration
	began   time.Time
	absence absence
	lost    float64 // This share of our own requests was lost before.
}

// renew begins a reprieve that is twice as long as the last.
func (r *reprieve) renew(cause absence, lost float64, now time.Time) {
	*r = reprieve{length: min(max(2*r.length, firstReprieve), longestReprieve), began: now, absence: cause, lost: lost}
}

func (r *reprieve) lasts(now time.Time) bool { return now.Before(r.began.Add(r.length)) }

// showsFullFleet reports whether the replica stays because the peers' queues grew without it.
func (r *reprieve) showsFullFleet(now time.Time) bool {
	return r.lasts(now) && r.absence.queuesGrow
}

// somePeerFoundFleetFull reports whether a peer has lately left, and has had to return for its capacity.
func somePeerFoundFleetFull(peers []peer) bool {
	return slices.ContainsFunc(peers, func(p peer) bool { return p.report != nil && p.report.FleetIsFull })
}

// isReprieved reports whether the replica is to stay because its last absence was worse. That no longer
// holds if our return has not relieved the peers, or if we now lose far more than we did.
func (s *standing) isReprieved(peers []peer, now time.Time) bool {
	r := &s.reprieve
	if !r.lasts(now) {
		return false
	}
	if r.absence.queuesGrow && s.inquiry.isOnlySlow() {
		return true // Peers that still have queues need us all the more.
	}
	theyStillSuffer := compare.Compare(pooled(peers), s.rest.presence.peers, compare.BetweenReplicas()).Excess >= r.absence.cost/2
	timeToRecover := 2 * recentSpan
	if s.inquiry.found.Kind == compare.ByErrors {
		timeToRecover = watchfulTime
	}
	hadTimeToRecover := now.Sub(r.began) >= timeToRecover
	hasGotWorse := s.inquiry.found.Lost >= max(0.5, 2*r.lost)
	hasLostItsPoint := theyStillSuffer && hadTimeToRecover || hasGotWorse

	// Only fresh requests end a reprieve. In a long span, a trouble that has moved from us to a peer
	// seems to be in both places.
	if hasLostItsPoint && s.state == accused {
		*r = reprieve{}
	}
	return !hasLostItsPoint
}
