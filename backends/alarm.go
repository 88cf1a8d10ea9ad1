package backends

import "time"

// An alarm is a timer that the set's lock guards. Once it is stopped or set
// again, its old function is sure not to run.
type alarm struct{ timer *time.Timer }

func (a *alarm) stopLocked() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

// setAlarmLocked calls ringLocked after d, and starts the probes that it makes due.
func (s *Set) setAlarmLocked(a *alarm, d time.Duration, ringLocked func()) {
	a.stopLocked()
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if a.timer == timer {
			ringLocked()
			s.startProbesLocked()
		}
	})
	a.timer = timer
}
