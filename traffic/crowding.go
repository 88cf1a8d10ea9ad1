package traffic

import (
	"time"

	"github.com/health/health/internal/compare"
)

// This file tells a replica that has too many clients from one that is broken. It does no I/O and reads no clock.
//
// Clients that keep their connections can pile up on one replica, which then refuses what it has no
// room for. Leaving would take its capacity away too. So it first has the clients reconnect, and
// leaves only if that does not help.

const (
	// sharingTime is how long it may take for the clients to spread out, and for that to show.
	sharingTime = 15 * time.Second

	// fairShare is how much of a peer's work a replica must do to be taken for crowded. It is
	// under one, since the peers may be nearly full too.
	fairShare = 0.9

	// largeShare takes the place of fairShare for a replica that is only slow. One that is slow by
	// its own fault still answers its share, so that says nothing.
	largeShare = 1.05
)

// seemsCrowded reports whether the number of the replica's clients may explain the trouble that was found.
func (s *standing) seemsCrowded(peers []peer, now time.Time) bool {
	q := &s.inquiry
	if q.isOnlySlow() { // A few clients too many make a long queue only if the fleet is nearly full.
		return q.share >= largeShare && (s.reprieve.showsFullFleet(now) || somePeerFoundFleetFull(peers))
	}
	// During a reprieve, moving the clients is known to move the trouble too.
	return q.found.Lost >= compare.Noticeable && q.share >= fairShare && !s.reprieve.lasts(now)
}

// shareOfWork returns how many requests the replica answers for each that a better peer gets. A late
// answer counts, since it has waited in the queue. found compares it with those peers.
func shareOfWork(found compare.Result, better []peer) float64 {
	var theirs, reports int64
	for _, p := range better {
		if p.report != nil {
			theirs += p.report.Count()
			reports++
		}
	}
	if theirs == 0 {
		return 0
	}
	answered := float64(found.Requests) * (1 - found.Lost)
	return answered * float64(reports) / float64(theirs)
}

// A sharing is one attempt to cure a crowded replica by having the clients reconnect. The zero value means none.
type sharing struct {
	began time.Time
	isDue bool // The clients have yet to be told.
}

// keepsReplicaIn reports whether a crowded replica is to stay, and begins an attempt if one is called for.
// An attempt that has not helped is repeated only if the peers are full, so that leaving cannot help either.
func (s *sharing) keepsReplicaIn(peers []peer, now time.Time) bool {
	hasFailed := now.Sub(s.began) >= sharingTime
	switch {
	case s.began.IsZero(), hasFailed && areFull(peers):
		*s = sharing{began: now, isDue: true}
		return true
	default:
		return !hasFailed
	}
}

// areFull reports whether at least half of the peers that serve are slower than they used to be.
func areFull(peers []peer) bool {
	var serve, strained int
	for _, p := range peers {
		if p.serves() {
			serve++
		}
		if p.serves() && p.report != nil && p.report.Strained {
			strained++
		}
	}
	return 2*strained >= serve
}
