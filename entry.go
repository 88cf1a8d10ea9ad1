package health

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/journal"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/vars"
	"github.com/health/health/internal/wakeup"
)

// An entry is a registered check: its life, which package track decides, and all
// that follows it. The registry's lock guards it.
//
// Its size is most of what a check costs, so what only some checks need belongs in extras.
type entry struct {
	Check // This is the check as written, with Probes filled in. It never changes.
	share

	reg    *Registry
	slot   wakeup.Slot[*entry] // This is its place in the schedule.
	life   track.Check         // It holds the state, and the settings in force.
	serial uint64              // Entries are numbered in the order of registration.

	limit   time.Duration // The clock has been told that this limit is running out.
	call    *call         // It belongs to the attempt under way.
	since   *time.Time    // The status began then.
	history history
	extras  *extras // It is nil until one of them is set.
}

// extras are the parts of an entry that a check can do without while it plainly passes.
type extras struct {
	trace   *trace                       // It follows the attempt under way, if there is a hook.
	loops   map[*Heartbeat]heartbeatRead // The checker wraps these heartbeats.
	reason  string                       // This is the reason as it is shown.
	reasons []string                     // All of these have been shown.
	page    *journal.Page                // It is nil until there has been an error.
}

// readExtras returns a copy of the entry's extras, which are all zero if it has none.
func (e *entry) readExtras() extras {
	if e.extras == nil {
		return extras{}
	}
	return *e.extras
}

// editExtras returns the entry's extras, and makes them if it has none.
func (e *entry) editExtras() *extras {
	if e.extras == nil {
		e.extras = new(extras)
	}
	return e.extras
}

// newEntry returns an entry for a check as written, and what is wrong with it. It
// runs user code.
func newEntry(r *Registry, c Check, env *vars.Set) (*entry, []error) {
	e := &entry{reg: r, Check: c}
	e.slot.Value = e
	e.Probes = cmp.Or(c.Probes, Readiness)
	inForce, unreadable := env.Apply(c.Name, c.Flag, e.policy())
	e.life = track.New(inForce)
	return e, append(c.problems(e.mode()), unreadable...)
}

// stepLocked hands an event to an entry's life, and does all that follows from it.
// Nothing else changes a check. It returns the call to make, if there is one.
func (r *Registry) stepLocked(e *entry, ev track.Event, now counted.Moment) (c *call) {
	ev.Random = rand.Uint32()
	change := e.life.Step(ev, now)
	if change.Began && r.tracer.hook != nil {
		e.editExtras().trace = r.tracer.begin(e.Name, now.Wall, len(r.checks))
	}
	if change.Call {
		c = newCall(e, now)
		e.call = c
	}
	if change.Ended {
		e.endAttempt(&change, now)
	}
	r.announceLocked(e, &ev, &change, now)

	due := wakeup.Never
	limit := wakeup.Never
	if e.life.Running(now) {
		due = e.life.Due(now)
		limit = min(e.life.Limit(), e.shortestSilence())
	}
	r.schedule.queue.Set(&e.slot, due)
	r.clock.Replace(e.limit, limit)
	e.limit = limit
	if change.Ended || due == wakeup.Never {
		r.progress.broadcast()
	}
	if e.source() != nil && e.life.Due(now) <= now.Real { // A source is read in a pause too.
		r.readSourceLocked(e, now)
	}
	return c
}

// endAttempt ends the context of the attempt's call, and tells the hook.
func (e *entry) endAttempt(change *track.Change, now counted.Moment) {
	if e.call != nil {
		cause := context.Canceled
		if change.TimedOut {
			cause = context.DeadlineExceeded
		}
		e.call.end(cause)
	}
	e.call = nil
	if tr := e.readExtras().trace; tr != nil {
		tr.end(change.Result, statusOf[change.To.State], now.Wall)
		e.editExtras().trace = nil
	}
}

// announceLocked tells the verdicts, the watchers, the history and the log of a step.
func (r *Registry) announceLocked(e *entry, ev *track.Event, change *track.Change, now counted.Moment) {
	from := change.From.State
	to := change.To.State
	wasEnforced := e.enforced
	if change.From != change.To || ev.Kind == track.Configure {
		if change.To.Reason != e.readExtras().reason {
			e.editExtras().showReason(change.To.Reason)
		}
		r.recountLocked(e)
		r.watch.note(e)
	}
	var added *historyItem
	if statusOf[from] != statusOf[to] {
		added = e.history.add(Transition{
			Time:   now.Wall,
			From:   statusOf[from],
			To:     statusOf[to],
			Err:    e.life.Err,
			Reason: e.readExtras().reason,
		})
		e.since = &added.time
	}
	// A failure that begins to count takes the replica out, just as a new one does.
	beginsToCount := to.Fails() && e.enforced && !wasEnforced
	changed := from != to || beginsToCount
	if changed || hasError(ev.Reading) || hasError(change.Result) {
		r.noteLocked(e, changed, ev.Reading, added, now)
	}
}

func hasError(got *outcome.Reading) bool { return got != nil && got.Err != nil }

const maxReasons = 32

// showReason sets the reason that is shown. Reasons are labels of metrics, so
// their number is bounded.
func (x *extras) showReason(reason string) {
	x.reason = reason
	if reason == "" || slices.Contains(x.reasons, reason) {
		return
	}
	if len(x.reasons) == maxReasons {
		x.reason = "other"
		return
	}
	x.reasons = append(x.reasons, reason)
}

// retireLocked ends the entry's life.
func (r *Registry) retireLocked(e *entry, now counted.Moment) {
	r.stepLocked(e, track.Event{Kind: track.Retire}, now)
	if e.source() != nil {
		e.source().unsubscribe(e)
	}
	e.flushLog()
}
