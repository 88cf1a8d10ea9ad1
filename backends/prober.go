package backends

import (
	"context"
	"fmt"
	"slices"

	"github.com/health/health/checkkit"
)

// A queue is a kind of target that is due for a probe. The queues take turns, and
// have a share of the places each, so that a crowd of hanging addresses in one does
// not hold up the others.
type queue int

const (
	newPods queue = iota
	podsInUse
	failedPods
	silentPods // their last probe failed, and slowly
	theService
	queueKinds
)

// maxTimeoutsInQueue is how many timeouts an address stays in use while its probe cannot start.
const maxTimeoutsInQueue = 5

// A prober holds the targets that are due for a probe. The set's lock guards it.
type prober struct {
	queues  [queueKinds][]*target
	turn    queue
	running [queueKinds]int
}

func (p *prober) pruneLocked() {
	for q := range p.queues {
		p.queues[q] = slices.DeleteFunc(p.queues[q], func(t *target) bool { return t.dropped })
	}
}

// runningLocked returns how many probes are running.
func (p *prober) runningLocked() (all int) {
	for _, n := range p.running {
		all += n
	}
	return all
}

// hasRoomLocked reports whether a probe from a queue may start. While some address is in
// use, a quarter of the places is kept for those in use, and silent pods get a quarter at most.
func (s *Set) hasRoomLocked(q queue) bool {
	if s.runningLocked() == s.cfg.Concurrency {
		return false
	}
	if q == podsInUse || q == theService || s.Snapshot().Len() == 0 {
		return true
	}
	quarter := s.cfg.Concurrency / 4
	if q == silentPods && s.running[silentPods] >= max(quarter, 1) {
		return false
	}
	notInUse := s.running[newPods] + s.running[failedPods] + s.running[silentPods]
	return notInUse < s.cfg.Concurrency-quarter
}

// nextLocked takes the target whose turn it is, or returns nil.
func (s *Set) nextLocked() (*target, queue) {
	for range queueKinds {
		q := s.turn
		s.turn = (s.turn + 1) % queueKinds
		for len(s.queues[q]) > 0 && s.hasRoomLocked(q) {
			t := s.queues[q][0]
			s.queues[q] = s.queues[q][1:]
			if !t.dropped {
				return t, q
			}
		}
	}
	return nil, 0
}

// startProbesLocked starts as many of the probes that are due as there is room for.
func (s *Set) startProbesLocked() {
	for {
		t, q := s.nextLocked()
		if t == nil {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
		t.cancel = cancel
		t.clueIsFresh = true
		// The verdict does not wait for a probe that ignores its context.
		s.setAlarmLocked(&t.alarm, s.cfg.Timeout, func() { s.recordLocked(t, checkkit.ErrLate, maybeMesh) })
		s.running[q]++
		s.goProbeLocked(ctx, t, q)
	}
}

// enqueueLocked has a target probed as soon as there is room.
func (s *Set) enqueueLocked(t *target) {
	q := failedPods
	switch {
	case t == s.service:
		q = theService
	case t.inUse.Load():
		q = podsInUse
	case t.slow:
		q = silentPods
	}
	s.queues[q] = append(s.queues[q], t)
	if t.inUse.Load() {
		s.setAlarmLocked(&t.alarm, maxTimeoutsInQueue*s.cfg.Timeout, func() {
			err := fmt.Errorf("%s could not be probed: raise Config.Concurrency, "+
				"or make Config.Probe return when its context ends", t.addr)
			s.recordLocked(t, err, noClue)
		})
	}
}
