package traffic

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/health/health/witness"
)

// This file says what the outcomes show. It reads no clock.

const (
	enough = 20 // outcomes to tell anything by

	// The history reaches back this far, and further until it has this many outcomes,
	historySpan     = 30 * time.Second
	historyOutcomes = 100
	historyLimit    = 15 * time.Minute // but no further than this
)

// A lens says which outcomes are failures. There are two, so that long polls, which hang on
// every replica, do not hide the errors of one.
type lens int

const (
	byErrors lens = iota
	byHangsToo

	lenses
)

// A window is the outcomes of a stretch of time.
type window struct {
	from, to time.Time
	counts
}

func (l lens) count(w window) (bad, all int64) {
	bad = w.counts[failed] + w.counts[panicked]
	if l == byErrors {
		return bad, bad + w.counts[worked] + w.counts[late]
	}
	bad += w.counts[hung]
	return bad, bad + w.counts[worked]
}

// fails reports whether at least one in oneIn outcomes is a failure.
func (l lens) fails(w window, oneIn int64) bool {
	bad, all := l.count(w)
	return bad > 0 && bad*oneIn >= all
}

func (l lens) has(w window, outcomes int64) bool {
	_, all := l.count(w)
	return all >= outcomes
}

func (l lens) describe(w window) error {
	bad, all := l.count(w)
	text := fmt.Sprintf("%d of this replica's %d requests in %v failed", bad, all, w.to.Sub(w.from).Round(time.Second))
	if n := w.counts[panicked]; n > 0 {
		text += fmt.Sprintf(", %d by a panic", n)
	}
	if n := w.counts[hung]; n > 0 && l == byHangsToo {
		text += fmt.Sprintf(", %d by hanging", n)
	}
	return errors.New(text)
}

// A history is the recent outcomes, in short windows, oldest first. None is empty.
type history struct {
	windows []window
	sampled time.Time
}

func (h *history) add(fresh counts, now time.Time) {
	if fresh != (counts{}) {
		h.windows = append(h.windows, window{h.sampled, now, fresh})
	}
	h.sampled = now
	var kept window
	for i, w := range slices.Backward(h.windows) {
		age := now.Sub(w.to)
		if age > historyLimit || age > historySpan && byHangsToo.has(kept, historyOutcomes) {
			h.windows = slices.Delete(h.windows, 0, i+1)
			return
		}
		kept.counts = kept.plus(w.counts)
	}
}

// back sums the windows from the newest on, as long as more allows it.
func (h *history) back(more func(sum, next window) bool) window {
	sum := window{from: h.sampled, to: h.sampled}
	for _, w := range slices.Backward(h.windows) {
		if !more(sum, w) {
			break
		}
		sum.from, sum.counts = w.from, sum.plus(w.counts)
	}
	return sum
}

func (h *history) since(t time.Time) window {
	return h.back(func(_, next window) bool { return !next.from.Before(t) })
}

func (h *history) all() window { return h.since(time.Time{}) }

func (h *history) latest(l lens) window {
	return h.back(func(sum, _ window) bool { return !l.has(sum, enough) })
}

// troubled returns the window in which requests do not clearly work, if there is one. Its
// threshold is far below the one for leaving, so no rate that all share can pass both.
func (h *history) troubled(l lens) (w window, is bool) {
	const fewest = 3 // failures
	if w = h.latest(l); l.has(w, enough) && l.fails(w, 4) {
		return w, true
	}
	w = h.all()
	bad, _ := l.count(w)
	return w, bad >= fewest && l.fails(w, 10)
}

func (h *history) evidence(l lens) witness.Evidence {
	if w, is := h.troubled(l); is {
		return witness.Evidence{Since: w.from, Fails: true}
	}
	if w := h.latest(l); l.has(w, enough) {
		return witness.Evidence{Since: w.from}
	}
	return witness.Evidence{}
}

// failingSince returns since when most requests have been failing, or zero. known is its last
// result. It is the end of a window, since only then is the fault sure to have begun.
func (h *history) failingSince(l lens, known time.Time) time.Time {
	if latest := h.latest(l); !l.fails(latest, 4) && l.has(h.since(known), enough) {
		known = time.Time{}
	}
	if w := h.since(known); !known.IsZero() && len(h.windows) > 0 && (l.fails(w, 2) || !l.has(w, enough)) {
		return known
	}
	if n := len(h.windows); n > 0 && l.fails(h.windows[n-1], 2) {
		return h.windows[n-1].to
	}
	return time.Time{}
}

// onlySlow reports whether the requests that hang are answered in the end, as long polls are.
func (h *history) onlySlow() bool {
	_, erring := h.troubled(byErrors)
	w := h.all()
	return !erring && w.counts[late]*4 >= w.counts[hung]
}
