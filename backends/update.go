package backends

import (
	"fmt"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// This file changes which addresses a Set has.

// Update replaces the addresses, each host:port, in time linear in their number.
// Those that need no probe are in the snapshot when it returns. An address in
// both lists counts as not ready. Never list a terminating pod as not ready: it
// may still pass a probe. To make it the last resort, list it as ready while it
// serves and no other pod does.
//
// The slices are neither changed nor kept. A malformed address is an error, and
// nothing changes. After Close it returns [health.ErrClosed].
func (s *Set) Update(ready, notReady []string) error {
	for _, list := range [][]string{ready, notReady} {
		for _, addr := range list {
			if !validAddr(addr) {
				return fmt.Errorf("backends: address %s is not host:port", checkkit.Quote(addr))
			}
		}
	}
	isNotReady := make(map[string]bool, len(notReady))
	for _, addr := range notReady {
		isNotReady[addr] = true
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return health.ErrClosed
	}
	hadReady := s.ready > 0
	s.lists++
	s.ready = 0
	for _, addr := range ready {
		if !isNotReady[addr] {
			s.listLocked(addr, true)
		}
	}
	if !s.cfg.NoEarlyAdmission {
		for _, addr := range notReady {
			s.listLocked(addr, false)
		}
	}
	for addr, t := range s.pods {
		if t.listedIn != s.lists {
			s.dropLocked(t)
			delete(s.pods, addr)
		}
	}
	if len(s.pods) == 0 {
		s.lastErr = nil
	}
	s.updateServiceLocked(hadReady)
	s.republishLocked()
	s.steerLocked()
	s.pruneLocked()
	s.startProbesLocked()
	return nil
}

// listLocked takes in one address of an update. One that has not changed costs one look-up.
func (s *Set) listLocked(addr string, ready bool) {
	old := s.pods[addr]
	if old != nil && old.listedIn == s.lists {
		return // it is listed twice
	}
	t := s.carryOverLocked(old, addr, ready)
	t.listedIn = s.lists
	if ready {
		s.ready++
	}
	if t != old {
		s.pods[addr] = t
		if old != nil {
			s.dropLocked(old)
		}
	}
}

// addLocked adds one address that nothing vouches for. It is how [Peers] fill their set.
func (s *Set) addLocked(addr string) *target {
	t := s.newTargetLocked(addr, false, newPods)
	s.pods[addr] = t
	return t
}

// removeLocked undoes addLocked.
func (s *Set) removeLocked(t *target) {
	s.setInUseLocked(t, false)
	s.dropLocked(t)
	delete(s.pods, t.addr)
	if len(s.pods) == 0 {
		s.lastErr = nil
	}
}
