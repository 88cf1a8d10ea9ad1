package health

import (
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
)

// Freeze lets fake time pass in which the registry does not wake, as in a process
// that is stopped. The test has to hold its checkers still, until thaw is called.
func (r *Registry) Freeze(d time.Duration, thaw func()) {
	r.locked(func(counted.Moment) {
		if r.schedule.free.Add(1); r.schedule.timer != nil {
			r.schedule.alarm = 0
			r.schedule.timer.Stop()
		}
	})
	time.Sleep(d)
	thaw()
	go r.work(nil, outcome.Reading{})
}
