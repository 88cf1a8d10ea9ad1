package backends

import "context"

// A target is an address, for as long as one answer about it holds. When that
// ends it is dropped, and whatever its probe then returns is ignored.
//
// It is probed unless it is both ready and in use.
type target struct {
	addr    string
	ready   bool // says Kubernetes; of the Service, that some pod is
	inUse   bool
	dropped bool

	suspect bool // Kubernetes has taken it out, and no probe has failed since
	telling bool // its page has been seen to answer otherwise than 200

	clue    clue // what its last probe says about a mesh
	current bool // its probe began after the clues were last forgotten

	cancel context.CancelFunc // ends its probe
	alarm  alarm              // for its next probe, or for giving up on this one
}

// carryOverLocked returns the target for an address, given the one that it had,
// which may be nil. If they differ, the caller drops the old one.
func (s *Set) carryOverLocked(t *target, addr string, ready bool) *target {
	switch {
	case t != nil && t.ready == ready:
		return t
	case ready && (s.cfg.Mesh == MeshOff || t != nil && t.inUse):
		return &target{addr: addr, ready: true, inUse: true}
	case ready && t != nil: // it still has to pass, and its probe goes on
		t.ready, t.suspect = true, false
		return t
	case s.route == viaService: // pods are only counted
		return &target{addr: addr, ready: ready}
	default:
		next := s.newTargetLocked(addr, ready, newPods)
		next.suspect = t != nil && t.inUse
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
