package health

import (
	"time"

	"github.com/health/health/internal/wakeup"
)

// An entry is a registered check. Each of its three parts has a file of its own,
// and none holds the registry, whose lock guards them all.
type entry struct {
	settings          // what was asked for: settings.go
	standing standing // what the results add up to: standing.go
	attempt  attempt  // the attempt that runs, or is next: attempt.go

	link         link        // the way back, for Gates and Heartbeats
	serial       uint64      // in the order of registration
	slot         wakeup.Slot // in the schedule
	history      *history
	journal      *journal      // the log's; nil until there has been an error
	silenceLimit time.Duration // the least of its heartbeats'; zero if it has none
	holds        Probe         // the conditions that it holds back, as the tally has them
	clearsGroups bool          // likewise, as its groups have it
	retired      bool          // unregistered, or the registry is closed
}

func newEntry(r *Registry, s settings) *entry {
	e := &entry{settings: s, standing: standing{awaited: true}}
	e.link = link{r, e}
	return e
}

// changedLocked is the one place that tells the tally, the watchers, the history
// and the log of a change in an entry's standing.
func (r *Registry) changedLocked(e *entry, before summary, now moment) {
	after := e.standing.summary()
	if after == before {
		return
	}
	r.recountLocked(e)
	r.watch.note(e)
	if after.status != before.status {
		e.history = e.history.add(Transition{now.Time, before.status, after.status, e.standing.err})
	}
	bites := after.dead != before.dead || before.unproven && after.status == Fail
	if after.status != before.status || after.inWindow() != before.inWindow() || bites {
		r.logStatusLocked(e, now)
	}
}

// result writes in place, since copying a Result is most of a survey's cost.
func (e *entry) result(res *Result, c *clock, now moment) {
	s := &e.standing
	res.Name, res.Status, res.Err = e.Name, Status(s.state.Status), s.err
	res.Probes, res.Mode, res.Grace, res.GroupOnly = e.Probes, e.Mode, e.Grace, e.GroupOnly
	res.Since, res.GraceEnds, res.LastRun, res.LastPass = s.since, time.Time{}, s.lastRun, s.lastPass
	res.Duration, res.Attempts, res.Failures = s.duration, s.attempts, s.failures
	if s.state.InWindow() && e.Mode != Off {
		res.GraceEnds = s.state.Ends.Add(c.behind(now))
	}
}
