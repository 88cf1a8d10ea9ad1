package health

import (
	"slices"
	"time"
)

// A Transition is one change of a check's status.
type Transition struct {
	Time     time.Time
	From, To Status
	Err      error // the failure or warning that caused it; nil if To is Pass
}

// History returns a copy of the last 16 transitions of the named check, oldest
// first. It is empty if there is no such check.
func (r *Registry) History(name string) (all []Transition) {
	r.locked(func(moment) {
		if e := r.checks[name]; e != nil {
			all = e.history.list()
		}
	})
	return all
}

const maxHistory = 16

// A history is a check's latest transition, and leads to those before. Most
// checks only ever have one. Nil is empty.
type history struct {
	Transition
	older *history
}

// add returns the history with one more transition, and without any too old.
func (h *history) add(t Transition) *history {
	latest := &history{t, h}
	oldest := latest
	for n := 1; n < maxHistory && oldest.older != nil; n++ {
		oldest = oldest.older
	}
	oldest.older = nil
	return latest
}

func (h *history) list() (all []Transition) {
	for ; h != nil; h = h.older {
		all = append(all, h.Transition)
	}
	slices.Reverse(all)
	return all
}
