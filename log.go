package health

import (
	"log/slog"
	"time"

	"github.com/health/health/internal/logqueue"
)

const (
	logRoomPerCheck = 4                // lets the backlog hold a change of all checks at once
	causeLook       = 15 * time.Second // a whole fraction of the minute in which a new cause is logged
)

// A journal is what the log remembers of a check that has had an error.
type journal struct {
	cause       logqueue.Cause
	nextLook    time.Time // at whether the cause has changed
	outageBegan time.Time // zero outside one
	warnBegan   time.Time // of being degraded; likewise
	stackLogged bool      // in this outage
}

func (e *entry) openJournal() *journal {
	if e.journal == nil {
		e.journal = new(journal)
	}
	return e.journal
}

// follow notes a new standing, and returns how long the trouble that it ends
// has lasted, as a key and a value.
func (j *journal) follow(s summary, now time.Time) (ended []any) {
	j.nextLook = now.Add(causeLook)
	switch {
	case s.status == Fail || s.inWindow():
		if j.warnBegan = (time.Time{}); j.outageBegan.IsZero() {
			j.outageBegan = now
		}
		return nil
	case s.status == Pending:
		return nil
	case !j.outageBegan.IsZero():
		ended = []any{"outage", now.Sub(j.outageBegan).Round(time.Millisecond)}
	case !j.warnBegan.IsZero():
		ended = []any{"degraded_for", now.Sub(j.warnBegan).Round(time.Millisecond)}
	}
	j.outageBegan, j.warnBegan, j.stackLogged = time.Time{}, time.Time{}, false
	if s.status == Warn {
		j.warnBegan = now
	}
	return ended
}

// A statusRecord waits for the verdict that its change leads to.
type statusRecord struct {
	entry  *entry
	status Status
	level  slog.Level
	msg    string
	err    error
	extra  []any // any: keys and values, as slog takes them
}

// describeLocked returns the record of an entry's present standing.
func (r *Registry) describeLocked(e *entry, now time.Time) statusRecord {
	s := e.standing.summary()
	rec := statusRecord{entry: e, status: s.status, level: slog.LevelWarn, msg: "health check degraded", err: e.standing.err}
	switch {
	case s.inWindow():
		rec.msg, rec.extra = "health check failing, within grace", []any{"grace_left", max(s.graceEnds.Sub(r.clock.counted(now)), 0)}
	case s.status == Fail:
		rec.msg, rec.extra = "health check failed", []any{"grace_left", time.Duration(0)}
		// Waiting for a dependency at boot is normal; losing it is not.
		if e.Mode == Enforce && (e.standing.state.Earned || e.Probes&Liveness != 0) {
			rec.level = slog.LevelError
		}
	case s.status == Pass:
		rec.level, rec.msg = slog.LevelInfo, "health check passing"
	case s.status == Pending && e.Probes&Liveness != 0:
		rec.level, rec.msg = slog.LevelInfo, "health check is judged afresh"
	case s.status == Pending:
		rec.level, rec.msg = slog.LevelInfo, "health check must pass again"
	}
	return rec
}

func (rec statusRecord) attrs(v verdict) []any {
	e := rec.entry
	attrs := []any{
		"check", e.Name, "status", rec.status.String(), "mode", e.Mode.String(),
		"ready", v.passes(Readiness), "live", v.passes(Liveness),
	}
	if e.heldByFlag {
		attrs = append(attrs, "flag", e.Flag)
	}
	return append(attrs, rec.extra...)
}

func (r *Registry) logStatusLocked(e *entry, now time.Time) {
	rec := r.describeLocked(e, now)
	if rec.err != nil || e.journal != nil {
		rec.extra = append(rec.extra, e.openJournal().follow(e.standing.summary(), now)...)
	}
	r.unlogged = append(r.unlogged, rec)
}

// writeLogLocked queues the records, once the verdict has been published.
func (r *Registry) writeLogLocked() {
	for _, rec := range r.unlogged {
		if rec.err == nil {
			r.log.Add(rec.level, rec.msg, nil, rec.attrs(r.verdict())...)
		} else {
			r.log.AddCause(&rec.entry.journal.cause, rec.level, rec.msg, rec.err, rec.attrs(r.verdict())...)
		}
	}
	r.unlogged = nil
}

// lookAtCauseLocked has the entry's error logged if its text has changed, which
// only the log's own goroutine may find out.
func (r *Registry) lookAtCauseLocked(e *entry, now time.Time) {
	if e.standing.err == nil || now.Before(e.journal.nextLook) {
		return
	}
	e.journal.nextLook = now.Add(causeLook)
	rec := r.describeLocked(e, now)
	r.log.AddIfNew(&e.journal.cause, now, rec.level, "health check has a new cause", rec.err, rec.attrs(r.verdict())...)
}

func (r *Registry) logCrashLocked(e *entry, err error, stack string) {
	if j := e.openJournal(); !j.stackLogged && !e.retired {
		j.stackLogged = true
		r.log.Add(slog.LevelError, "health checker panicked", err, "check", e.Name, "stack", stack)
	}
}
