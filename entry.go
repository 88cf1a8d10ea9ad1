package health

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/journal"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/vars"
	"github.com/health/health/internal/wakeup"
)

// An entry is a registered check: its life, which package track decides, and all
// that follows it. The registry's lock guards it.
type entry struct {
	reg    *Registry
	slot   wakeup.Slot[*entry] // in the schedule
	life   track.Check         // which has the settings in force
	Check                      // as written, with Probes filled in; it never changes
	source source              // the checker, if it is read in place
	serial uint64              // in the order of registration

	limit time.Duration       // that is running out, as the clock has it
	call  *call               // of the attempt under way
	trace *trace              // likewise; nil without a hook
	loops map[*Heartbeat]look // that the checker reads

	share             // of the verdicts
	since   time.Time // when the status began
	reason  string    // as it is shown
	reasons []string  // all that have been
	history history
	page    *journal.Page // nil until there has been an error
}

// newEntry returns an entry for a check as written, and what is wrong with it. It
// runs user code.
func newEntry(r *Registry, c Check, env *vars.Set) (*entry, []error) {
	e := &entry{reg: r, Check: c, source: sourceOf(c.Checker)}
	e.slot.Value, e.Probes = e, cmp.Or(c.Probes, Readiness)
	inForce, unreadable := env.Apply(c.Name, c.Flag, e.policy())
	e.life = track.New(inForce)
	return e, append(c.problems(e.mode()), unreadable...)
}

// stepLocked hands an event to an entry's life, and does all that follows from it.
// Nothing else changes a check. It returns the call to make, if there is one.
func (r *Registry) stepLocked(e *entry, ev track.Event, now counted.Moment) (c *call) {
	ev.Luck = rand.Uint32()
	change := e.life.Step(ev, now)
	if change.Began {
		e.trace = r.tracer.begin(e.Name, now.Wall, len(r.checks))
	}
	if change.Call {
		c = newCall(e, now)
		e.call = c
	}
	if change.Ended {
		e.endAttempt(&change, now)
	}
	r.announceLocked(e, &ev, &change, now)

	due, limit := wakeup.Never, wakeup.Never
	if e.life.Running(now) {
		due, limit = e.life.Due(now), min(e.life.Limit(), e.shortestSilence())
	}
	r.schedule.queue.Set(&e.slot, due)
	r.clock.Replace(e.limit, limit)
	e.limit = limit
	if change.Ended || due == wakeup.Never {
		r.progress.broadcast()
	}
	if e.source != nil && e.life.Due(now) <= now.Real { // in a pause too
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
	if e.trace != nil {
		e.trace.end(change.Result, statusOf[change.To.State], now.Wall)
	}
	e.call, e.trace = nil, nil
}

// announceLocked tells the verdicts, the watchers, the history and the log of a step.
func (r *Registry) announceLocked(e *entry, ev *track.Event, change *track.Change, now counted.Moment) {
	from, to, wasEnforced := change.From.State, change.To.State, e.enforced
	if change.From != change.To || ev.Kind == track.Configure {
		e.reason = e.admit(change.To.Reason)
		r.recountLocked(e)
		r.watch.note(e)
	}
	var added *Transition
	if statusOf[from] != statusOf[to] {
		added, e.since = &Transition{now.Wall, statusOf[from], statusOf[to], e.life.Err, e.reason}, now.Wall
		e.history.add(added)
	}
	// A failure that begins to count takes the replica out, just as a new one does.
	changed := from != to || to.Fails() && e.enforced && !wasEnforced
	if changed || ev.Reading != nil && ev.Reading.Err != nil || change.Result != nil && change.Result.Err != nil {
		r.noteLocked(e, changed, ev.Reading, added, now)
	}
}

const maxReasons = 32

// admit returns a reason as it may be shown. Reasons are labels of metrics, so
// their number is bounded.
func (e *entry) admit(reason string) string {
	switch {
	case reason == "" || slices.Contains(e.reasons, reason):
	case len(e.reasons) == maxReasons:
		return "other"
	default:
		e.reasons = append(e.reasons, reason)
	}
	return reason
}

// retireLocked ends the entry's life.
func (r *Registry) retireLocked(e *entry, now counted.Moment) {
	r.stepLocked(e, track.Event{Kind: track.Retire}, now)
	if e.source != nil {
		e.source.unsubscribe(e)
	}
	e.flushLog()
}
