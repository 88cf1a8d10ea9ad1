package backends

import (
	"cmp"
	"slices"
	"time"
)

// A pacer bounds how often a crowd of peers is probed. A peer whose interval is over
// waits here, and each tick lets a few go on to the prober. Up to half of them are those
// that requests have wanted most, since a fault there costs most. The others are those
// that have waited longest.
//
// When several peers fail together, as when a zone is lost, others may have failed too. The
// pacer then hurries: it has all that are in use probed once, as fast as there is room.
//
// The set's lock guards it.
type pacer struct {
	waiting []*target // the longest wait comes first
	tick    alarm
	ticking bool

	lastDropout time.Time // when a peer in use last failed
	hurried     int       // how many peers are still to be probed in a hurry
	nextHurry   time.Time // No hurry begins before this time.
}

const (
	probesPerInterval = 64 // Up to this many peers need no pacing.
	ticksPerInterval  = 4
	probesPerTick     = probesPerInterval / ticksPerInterval

	// passesPerHurry is how many ordinary passes over all peers lie between two hurried
	// ones. So peers that keep failing and returning add a quarter to the probes, at most.
	passesPerHurry = 4
)

// isPacedLocked reports whether targets wait for the pacer.
func (s *Set) isPacedLocked() bool { return s.pacer != nil && len(s.pods) > probesPerInterval }

// becomeDueLocked has a target probed again, now that its interval is over.
func (s *Set) becomeDueLocked(t *target) {
	if !s.isPacedLocked() {
		s.enqueueLocked(t)
		return
	}
	s.pacer.waiting = append(s.pacer.waiting, t)
	if !s.pacer.ticking {
		s.awaitTickLocked()
	}
}

func (s *Set) awaitTickLocked() {
	s.pacer.ticking = true
	s.setAlarmLocked(&s.pacer.tick, s.cfg.Interval/ticksPerInterval, s.tickLocked)
}

func (s *Set) tickLocked() {
	p := s.pacer
	p.waiting = slices.DeleteFunc(p.waiting, func(t *target) bool { return t.dropped })

	wanted := mostWanted(p.waiting, probesPerTick/2)
	places := probesPerTick
	places -= s.releaseLocked(len(wanted), func(t *target) bool { return slices.Contains(wanted, t) })
	s.releaseLocked(places, func(*target) bool { return true })
	if p.hurried > 0 {
		s.hurryLocked()
	}

	p.ticking = false
	if len(p.waiting) > 0 {
		s.awaitTickLocked()
	}
}

// hurryLocked fills the prober's free places with peers that are in use.
func (s *Set) hurryLocked() {
	p := s.pacer
	free := s.cfg.Concurrency - s.runningLocked() - len(s.queues[podsInUse])
	places := min(free, p.hurried)
	released := s.releaseLocked(places, func(t *target) bool { return t.inUse.Load() })
	p.hurried -= released
	if released < places {
		p.hurried = 0 // no other is waiting
	}
}

// releaseLocked hands waiting targets that qualify to the prober, up to a limit, and returns how many.
func (s *Set) releaseLocked(limit int, qualifies func(*target) bool) (released int) {
	stillWaiting := s.pacer.waiting[:0]
	for _, t := range s.pacer.waiting {
		if released < limit && qualifies(t) {
			released++
			t.demand.Store(0)
			s.enqueueLocked(t)
		} else {
			stillWaiting = append(stillWaiting, t)
		}
	}
	clear(s.pacer.waiting[len(stillWaiting):])
	s.pacer.waiting = stillWaiting
	return released
}

// mostWanted returns up to n targets for which there is the most demand. Among equals,
// the earlier wins.
func mostWanted(targets []*target, n int) []*target {
	type ranked struct {
		target *target
		demand int64 // a copy, since requests go on raising it
	}
	var best []ranked
	for _, t := range targets {
		demand := t.demand.Load()
		outranked := len(best) == n && demand <= best[n-1].demand
		if demand == 0 || outranked {
			continue
		}
		best = append(best, ranked{t, demand})
		slices.SortStableFunc(best, func(a, b ranked) int { return cmp.Compare(b.demand, a.demand) })
		best = best[:min(len(best), n)]
	}
	var wanted []*target
	for _, r := range best {
		wanted = append(wanted, r.target)
	}
	return wanted
}

// noteDropoutLocked hears that a peer in use has failed. A second one soon after begins a hurry.
func (s *Set) noteDropoutLocked() {
	if !s.isPacedLocked() {
		return
	}
	p := s.pacer
	now := time.Now()
	together := now.Sub(p.lastDropout) <= s.cfg.Interval
	p.lastDropout = now
	if together && now.After(p.nextHurry) {
		onePass := s.cfg.Interval / probesPerInterval * time.Duration(len(s.pods))
		p.hurried = s.Snapshot().Len()
		p.nextHurry = now.Add(passesPerHurry * onePass)
	}
}
