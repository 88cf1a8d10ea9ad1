package health

import (
	"slices"
	"time"

	"github.com/health/health/internal/counted"
)

// A Transition is one change of a check's status.
type Transition struct {
	Time     time.Time
	From, To Status

	// Err is the failure or warning that caused the change, or past 8 KiB the start of its text.
	// It is nil if To is Pass.
	Err    error
	Reason string // of Err
}

// lifeCycle stands for the registry itself where a check's name would. The space
// keeps the two apart.
const lifeCycle = "life cycle"

// History returns a copy of the last 16 transitions of the named check, oldest
// first. It is empty if there is no such check. The name "life cycle" gives those
// of the registry itself, which fails in maintenance and from Drain on.
func (r *Registry) History(name string) (all []Transition) {
	r.locked(func(counted.Moment) {
		if e := r.checks[name]; e != nil {
			all = e.history.list()
		} else if name == lifeCycle {
			all = r.phase.history.list()
		}
	})
	return all
}

const maxHistory = 16

// A history holds the latest transitions, oldest first.
type history []*Transition

func (h *history) add(t *Transition) {
	if len(*h) == maxHistory {
		*h = slices.Delete(*h, 0, 1)
	}
	*h = append(*h, t)
}

func (h history) list() (all []Transition) {
	for _, t := range h {
		all = append(all, *t)
	}
	return all
}
