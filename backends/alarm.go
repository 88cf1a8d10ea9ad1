package backends

import (
	"time"
)

// An alarm is a timer that the set's lock guards. Once it is stopped or set
// again, its old function is sure not to run.
type alarm struct {
	timer      *time.Timer // nil if it is not set, or rings at once
	generation uint64
}

func (a *alarm) stopLocked() {
	a.generation++
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

// setAlarmLocked calls ringLocked after d, and starts the probes that it makes due.
func (s *Set) setAlarmLocked(a *alarm, d time.Duration, ringLocked func()) {
	a.stopLocked()
	generation := a.generation
	ring := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if a.generation == generation {
			ringLocked()
			s.startProbesLocked()
		}
	}
	if d <= 0 {
		go ring() // inside synctest, timers that are due already can crash Go's race detector
		return
	}
	a.timer = time.AfterFunc(d, ring)
}
