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

// A history holds the latest transitions, as a list from the newest back. Most checks only ever
// have one, so it is made to keep that small.
type history struct{ newest *historyItem }

// A historyItem is a Transition as it is stored.
type historyItem struct {
	time     time.Time
	from, to Status
	cause    *cause // It is nil if there was no error.
	older    *historyItem
}

// A cause is the error of a transition, with its reason.
type cause struct {
	err    error
	reason string
}

// add stores a transition, and forgets the oldest if there are too many.
func (h *history) add(t Transition) *historyItem {
	h.newest = &historyItem{time: t.Time, from: t.From, to: t.To, older: h.newest}
	if t.Err != nil {
		h.newest.cause = &cause{err: t.Err, reason: t.Reason}
	}
	last := h.newest
	for kept := 1; kept < maxHistory && last.older != nil; kept++ {
		last = last.older
	}
	last.older = nil
	return h.newest
}

// list returns a copy of the transitions, oldest first.
func (h *history) list() (all []Transition) {
	for item := h.newest; item != nil; item = item.older {
		t := Transition{Time: item.time, From: item.from, To: item.to}
		if item.cause != nil {
			t.Err = item.cause.err
			t.Reason = item.cause.reason
		}
		all = append(all, t)
	}
	slices.Reverse(all)
	return all
}
