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
)

// A Heartbeat is a [Checker] for a loop that must make progress; put it on
// Liveness. It fails when the loop has been silent, or one unit of work has run,
// for longer than its limit. It is safe for concurrent use.
//
// Beat from the loop that does the work, also when it is idle. A goroutine that
// only beats proves nothing.
type Heartbeat struct {
	maxSilence time.Duration
	epoch      time.Time
	last       atomic.Int64 // the last Beat as a time since epoch, or a value below
	aborted    atomic.Pointer[reading]
	subscribers

	workMu  sync.Mutex
	work    list.List     // of *time.Duration since epoch: when each unit began, oldest first
	excused time.Duration // the end of the last pause that was allowed for
}

const (
	noBeatYet = math.MinInt64 + iota
	onStandby
)

// NewHeartbeat returns a heartbeat with a limit, which must be above zero.
// Silence counts from the last Beat, or if there was none, from the first attempt.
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
func (h *Heartbeat) Track() (done func()) {
	h.workMu.Lock()
	defer h.workMu.Unlock()
	began := time.Since(h.epoch)
	unit := h.work.PushBack(&began)
	return func() {
		h.workMu.Lock()
		defer h.workMu.Unlock()
		h.work.Remove(unit) // does nothing a second time
	}
}

// Abort says that the loop has ended for good: the check fails, past any grace,
// and no Beat revives it. When the Heartbeat is itself a check's Checker, the
// verdicts have changed when Abort returns. The first reason stays; it may be nil.
func (h *Heartbeat) Abort(err error) {
	cause := errAborted
	if err != nil {
		cause = fmt.Errorf("%w: %w", errAborted, err)
	}
	if h.aborted.CompareAndSwap(nil, &reading{NoGrace(cause), grace.Fatal}) {
		h.notify()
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
	return h.read(ctx, time.Now()).err
}

func (h *Heartbeat) read(ctx context.Context, at time.Time) reading {
	if aborted := h.aborted.Load(); aborted != nil {
		return *aborted
	}
	pause, wasPaused := ctx.Value(lastPauseKey{}).(span)
	now := at.Sub(h.epoch)

	h.workMu.Lock()
	defer h.workMu.Unlock()
	if wasPaused {
		h.excuse(pause.from.Sub(h.epoch), pause.to.Sub(h.epoch))
	}
	h.last.CompareAndSwap(noBeatYet, int64(now))
	if last := h.last.Load(); last != onStandby && now-time.Duration(last) > h.maxSilence {
		return h.overdue("no beat", now-time.Duration(last))
	}
	if oldest := h.work.Front(); oldest != nil {
		if age := now - *oldest.Value.(*time.Duration); age > h.maxSilence {
			return h.overdue("a unit of work has not ended", age)
		}
	}
	return reading{nil, grace.Passed}
}

func (h *Heartbeat) overdue(what string, age time.Duration) reading {
	return reading{fmt.Errorf("%s for %v; the limit is %v", what, age.Round(time.Millisecond), h.maxSilence), grace.Failed}
}

// excuse moves every recorded time forward by the part of a pause that came
// after it. Each pause is allowed for once.
func (h *Heartbeat) excuse(from, to time.Duration) {
	if to <= h.excused {
		return
	}
	from, h.excused = max(from, h.excused), to
	shift := func(t time.Duration) time.Duration { return t + max(to-max(t, from), 0) }
	if last := h.last.Load(); last != noBeatYet && last != onStandby {
		h.last.CompareAndSwap(last, int64(shift(time.Duration(last)))) // unless a Beat has overtaken it
	}
	for unit := h.work.Front(); unit != nil; unit = unit.Next() {
		began := unit.Value.(*time.Duration)
		*began = shift(*began)
	}
}
