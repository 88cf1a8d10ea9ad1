package backends

import (
	"context"
	"sync/atomic"
)

// A target is an address, for as long as one answer about it holds. When that
// ends it is dropped, and whatever its probe then returns is ignored.
//
// It is probed unless it is both ready and in use.
type target struct {
	addr     string
	ready    bool // Kubernetes calls it ready. For the Service, it calls some pod ready.
	dropped  bool
	listedIn uint64 // the last update that had it

	// Peers.Pick uses these two without the lock.
	inUse  atomic.Bool  // unlike a large snapshot, it is never late
	demand atomic.Int64 // how often requests have wanted it since the pacer last let it be probed

	suspect  bool // Kubernetes has taken it out, and no probe has failed since
	verified bool // Its /readyz is known to be a real one, and no page that answers 200 to everything.
	slow     bool // Its last probe took more than half its time.

	clue        clue // what its last probe says about a mesh
	clueIsFresh bool // Its probe began after the clues were last forgotten.

	cancel context.CancelFunc // ends its probe
	alarm  alarm              // for its next probe, or for giving up on this one
}

// carryOverLocked returns the target for an address, given the one that it had,
// which may be nil. If they differ, the caller drops the old one.
func (s *Set) carryOverLocked(t *target, addr string, ready bool) *target {
	wasInUse := t != nil && t.inUse.Load()
	trusted := s.cfg.Mesh == MeshOff || wasInUse
	switch {
	case t != nil && t.ready == ready:
		return t
	case ready && trusted:
		next := &target{addr: addr, ready: true}
		next.inUse.Store(true)
		return next
	case ready && t != nil: // it still has to pass, and its probe goes on
		t.ready = true
		t.suspect = false
		return t
	case s.route == viaService: // pods are only counted
		return &target{addr: addr, ready: ready}
	default:
		next := s.newTargetLocked(addr, ready, newPods)
		next.suspect = wasInUse
		return next
	}
}

// newTargetLocked returns a target that waits for its first probe.
func (s *Set) newTargetLocked(addr string, ready bool, q queue) *target {
	t := &target{addr: addr, ready: ready}
	s.queues[q] = append(s.queues[q], t)
	return t
}

func (s *Set) dropLocked(t *target) {
	t.dropped = true
	s.setClueLocked(t, noClue)
	t.alarm.stopLocked()
	if t.cancel != nil {
		t.cancel()
	}
}
