package backends

import (
	"fmt"
)

// A route says whether traffic goes to the pods or to the Service, or how far
// the search for a mesh has come. MeshOff is always viaPods, and MeshOn always
// viaService. MeshAuto goes down the list, and returns to the top as soon as a
// pod is reached or the Service leads nowhere.
//
// The pods and the Service are each tried twice, because a Service that passes
// may only mean that the pods have recovered just now.
type route uint8

const (
	viaPods           route = iota // Traffic goes to the pods.
	tryingPods                     // No pod is in use. This lasts until all have failed, or patience ends.
	tryingService                  // The Service is probed until it passes.
	retryingPods                   // The pods are probed until all have failed again, or patience ends.
	confirmingService              // The Service must pass once more, or the route is tryingService again.
	viaService                     // Traffic goes to the Service, and the pods are not probed.
)

// A clue is what a pod's failed probe says about a mesh.
type clue uint8

const (
	noClue    clue = iota
	maybeMesh      // 502, 503 or no answer
	noMesh         // any other failure
	clueKinds
)

// A router holds the route and the evidence for it. The set's lock guards it.
type router struct {
	route route
	clues [clueKinds]int // how many pods give each, apart from noClue

	// patience ends a trial of the pods. While pods come and go, there may never
	// be a moment at which all of them have failed.
	patience alarm
}

func (s *Set) setClueLocked(t *target, c clue) {
	if t.clue != noClue {
		s.clues[t.clue]--
	}
	t.clue = c
	if c != noClue {
		s.clues[c]++
	}
}

// enterLocked changes the route, and starts and ends probes to suit.
func (s *Set) enterLocked(next route) {
	if s.route == viaService {
		for addr, t := range s.pods {
			s.pods[addr] = s.newTargetLocked(addr, t.ready, newPods)
		}
	}
	s.route = next
	s.patience.stopLocked()
	trialEndsIn := func(then route) {
		// This is time enough for a pod's next probe to begin and end.
		s.setAlarmLocked(&s.patience, s.cfg.Interval+s.cfg.Timeout, func() { s.enterLocked(then) })
	}
	switch next {
	case viaPods:
		s.dropServiceLocked()
	case tryingPods:
		trialEndsIn(tryingService)
	case tryingService, confirmingService:
		s.needServiceLocked()
	case retryingPods:
		s.dropServiceLocked()
		for _, t := range s.pods {
			s.setClueLocked(t, noClue)
			t.clueIsFresh = false
		}
		trialEndsIn(confirmingService)
	case viaService:
		for _, t := range s.pods {
			s.dropLocked(t)
		}
	}
}

// steerLocked moves the search for a mesh on, after news of the pods.
func (s *Set) steerLocked() {
	if s.cfg.Mesh != MeshAuto || s.route == viaService {
		return
	}
	if len(s.pods) == 0 || s.Snapshot().Len() > 0 || s.clues[noMesh] > 0 {
		s.enterLocked(viaPods)
		return
	}
	if s.route == viaPods {
		s.enterLocked(tryingPods)
	}
	allFailed := s.clues[maybeMesh] == len(s.pods)
	switch {
	case allFailed && s.route == tryingPods:
		s.enterLocked(tryingService)
	case allFailed && s.route == retryingPods:
		s.enterLocked(confirmingService)
	}
}

// recordLocked acts on the result of a probe.
func (s *Set) recordLocked(t *target, err error, c clue) {
	if err != nil {
		t.suspect = false
	}
	if t.suspect {
		err = fmt.Errorf("%s passes, but it never failed though Kubernetes took it out, "+
			"so the probe cannot tell", t.addr)
		c = noMesh
	}
	passed := err == nil
	if !passed {
		s.lastErr = err
	}
	if t == s.service {
		s.recordServiceLocked(t, passed)
	} else {
		s.recordPodLocked(t, passed, c)
	}
	s.steerLocked()
}

func (s *Set) recordPodLocked(t *target, passed bool, c clue) {
	if c == maybeMesh && !t.clueIsFresh {
		c = noClue
	}
	if !passed && t.inUse.Load() {
		s.noteDropoutLocked()
	}
	s.setClueLocked(t, c)
	s.setInUseLocked(t, passed)
}

func (s *Set) recordServiceLocked(t *target, passed bool) {
	switch {
	case s.route == viaService:
		s.setInUseLocked(t, passed)
		if !passed && s.cfg.Mesh == MeshAuto {
			s.enterLocked(viaPods)
		}
	case !passed:
		s.enterLocked(tryingService)
	case s.route == tryingService:
		s.enterLocked(retryingPods)
	default:
		s.enterLocked(viaService)
		s.setInUseLocked(t, true)
	}
}

// updateServiceLocked applies a new list of pods to the Service, which
// Kubernetes confirms by calling one of them ready.
func (s *Set) updateServiceLocked(hadReady bool) {
	old := s.service
	lostLastReady := hadReady && s.ready == 0
	leadsNowhere := len(s.pods) == 0 || lostLastReady
	switch {
	case leadsNowhere:
		s.dropServiceLocked()
		if s.cfg.Mesh == MeshAuto {
			s.enterLocked(viaPods)
		}
	case old != nil && s.ready > 0:
		s.service = s.carryOverLocked(old, old.addr, true)
		if s.service != old {
			s.dropLocked(old)
		}
	}
	if s.cfg.Mesh == MeshOn && len(s.pods) > 0 {
		s.needServiceLocked()
	}
}

func (s *Set) needServiceLocked() {
	if s.service == nil {
		s.service = s.newTargetLocked(s.cfg.Service, s.ready > 0, theService)
	}
}

func (s *Set) dropServiceLocked() {
	if s.service != nil {
		s.dropLocked(s.service)
		s.service = nil
	}
}
