package health

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/usercode"
)

// A Heartbeat is a [Checker] for a loop that must make progress; put it on
// Liveness. It fails when the loop has been silent, or one unit of work has run,
// for longer than its limit. It is safe for concurrent use.
//
// Beat from the loop that does the work, also when it is idle. A goroutine that
// only beats proves nothing.
//
// Make it the check's Checker itself if you can. A checker that wraps it must pass
// its context on, and the registry learns of the heartbeat only at the first call.
type Heartbeat struct {
	maxSilence time.Duration
	epoch      time.Time
	last       atomic.Int64 // the last Beat as a time since epoch, or a value below
	aborted    atomic.Pointer[ending]
	subscribers

	workMu  sync.Mutex
	work    list.List     // of *unit, oldest first
	excused time.Duration // the end of the last gap that was allowed for
}

// An ending is a call of Abort.
type ending struct {
	reading
	at time.Time
}

// A unit is one of work.
type unit struct {
	name  string
	began time.Duration // since the heartbeat's epoch
}

const (
	noBeatYet = math.MinInt64 + iota
	onStandby
)

// NewHeartbeat returns a heartbeat with a limit, which must be above zero.
// Silence counts from the last Beat, or if there was none, from the first attempt;
// on Liveness, from the end of startup at the earliest. A pause does not count,
// nor does time in which the process did not run.
func NewHeartbeat(maxSilence time.Duration) *Heartbeat {
	h := &Heartbeat{maxSilence: maxSilence, epoch: time.Now(), excused: math.MinInt64}
	h.last.Store(noBeatYet)
	return h
}

// Beat records progress. It takes no lock and allocates nothing.
func (h *Heartbeat) Beat() { h.last.Store(int64(time.Since(h.epoch))) }

// Standby says that no Beat is due until the next one: this replica is not the
// leader, or only Track is used.
func (h *Heartbeat) Standby() { h.last.Store(onStandby) }

// Track begins one unit of work, which must call done within the limit. It
// finds one stuck worker among busy ones, whose beats would hide it.
func (h *Heartbeat) Track() (done func()) { return h.TrackNamed("") }

// TrackNamed is like Track, and the error names the work if it gets stuck.
func (h *Heartbeat) TrackNamed(name string) (done func()) {
	h.workMu.Lock()
	defer h.workMu.Unlock()
	place := h.work.PushBack(&unit{name, time.Since(h.epoch)})
	return func() {
		h.workMu.Lock()
		defer h.workMu.Unlock()
		h.work.Remove(place) // does nothing a second time
	}
}

// Abort says that the loop has ended for good: the check fails, past any grace,
// and no Beat revives it. When the Heartbeat is itself a check's Checker, the
// verdicts have changed when Abort returns. The first reason stays; it may be nil.
//
// On Liveness, the process is then not live for good: during startup, and after
// Close, too. Only an Abort that comes after Drain is forgiven.
func (h *Heartbeat) Abort(err error) {
	cause := errAborted
	if err != nil {
		cause = fmt.Errorf("%w: %w", errAborted, usercode.Tame(err))
	}
	if h.aborted.CompareAndSwap(nil, &ending{reading{NoGrace(cause), grace.Fatal}, time.Now()}) {
		h.notify(func(r *Registry, e *entry, now moment) { r.hearAbortLocked(e, h, now) })
	}
}

var errAborted = errors.New("the loop has ended")

// Validate reports a limit that is not above zero.
func (h *Heartbeat) Validate() error {
	if h.maxSilence <= 0 {
		return fmt.Errorf("NewHeartbeat needs a maxSilence above zero, not %v", h.maxSilence)
	}
	return nil
}

// Check reports whether the loop is making progress.
func (h *Heartbeat) Check(ctx context.Context) error {
	if err := h.Validate(); err != nil {
		return err
	}
	if l, ok := ctx.Value(linkKey{}).(*link); ok {
		l.reg.locked(func(now moment) { l.reg.meetLocked(l.entry, h, now) })
	}
	return h.read(time.Now()).err
}

func (h *Heartbeat) read(at time.Time) reading {
	if aborted := h.aborted.Load(); aborted != nil {
		return aborted.reading
	}
	now := at.Sub(h.epoch)

	h.workMu.Lock()
	defer h.workMu.Unlock()
	h.last.CompareAndSwap(noBeatYet, int64(now))
	var silence time.Duration
	if last := h.last.Load(); last != onStandby {
		silence = now - time.Duration(last)
	}
	oldest := &unit{began: now}
	if front := h.work.Front(); front != nil {
		oldest = front.Value.(*unit)
	}
	switch age := now - oldest.began; {
	case age > h.maxSilence && oldest.name != "":
		return h.overdue("the work on "+safetext.Quote(oldest.name)+" has not ended", age)
	case silence > h.maxSilence && oldest.name != "":
		return h.overdue("at work on "+safetext.Quote(oldest.name)+", and no beat", silence)
	case silence > h.maxSilence:
		return h.overdue("no beat", silence)
	case age > h.maxSilence:
		return h.overdue("a unit of work has not ended", age)
	}
	return reading{nil, grace.Passed}
}

func (h *Heartbeat) overdue(what string, age time.Duration) reading {
	return reading{fmt.Errorf("%s for %v; the limit is %v", what, age.Round(time.Millisecond), h.maxSilence), grace.Failed}
}

// excuse moves every recorded time forward by the part of a gap that came after
// it. No time is excused twice, however many checks read the heartbeat.
func (h *Heartbeat) excuse(g gap) {
	h.workMu.Lock()
	defer h.workMu.Unlock()
	from, to := max(g.from.Sub(h.epoch), h.excused), g.to.Sub(h.epoch)
	if to > from {
		h.excused = to
		h.shiftLocked(func(t time.Duration) time.Duration { return t + max(to-max(t, from), 0) })
	}
}

// restart makes every limit count from now at the earliest.
func (h *Heartbeat) restart(now time.Time) {
	h.workMu.Lock()
	defer h.workMu.Unlock()
	h.shiftLocked(func(t time.Duration) time.Duration { return max(t, now.Sub(h.epoch)) })
}

// shiftLocked replaces every recorded time. The caller holds workMu.
func (h *Heartbeat) shiftLocked(shift func(time.Duration) time.Duration) {
	if last := h.last.Load(); last != noBeatYet && last != onStandby {
		h.last.CompareAndSwap(last, int64(shift(time.Duration(last)))) // unless a Beat has overtaken it
	}
	for place := h.work.Front(); place != nil; place = place.Next() {
		u := place.Value.(*unit)
		u.began = shift(u.began)
	}
}
