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
	nextLook    time.Duration // at whether the cause has changed
	outageBegan time.Time     // zero outside one
	warnBegan   time.Time     // of being degraded; likewise
	stackLogged bool          // in this outage
}

func (e *entry) openJournal() *journal {
	if e.journal == nil {
		e.journal = new(journal)
	}
	return e.journal
}

// follow notes a new standing, and returns how long the trouble that it ends
// has lasted, if it ends any.
func (j *journal) follow(s summary, now moment) (ended slog.Attr) {
	j.nextLook = now.age + causeLook
	switch {
	case s.status == Fail || s.inWindow():
		if j.warnBegan = (time.Time{}); j.outageBegan.IsZero() {
			j.outageBegan = now.Time
		}
		return ended
	case s.status == Pending:
		return ended
	case !j.outageBegan.IsZero():
		ended = slog.Duration("outage", now.Sub(j.outageBegan).Round(time.Millisecond))
	case !j.warnBegan.IsZero():
		ended = slog.Duration("degraded_for", now.Sub(j.warnBegan).Round(time.Millisecond))
	}
	j.outageBegan, j.warnBegan, j.stackLogged = time.Time{}, time.Time{}, false
	if s.status == Warn {
		j.warnBegan = now.Time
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
	time   slog.Attr // the grace that is left, or the length of the trouble that has ended
}

// describeLocked returns the record of an entry's present standing.
func (r *Registry) describeLocked(e *entry, now moment) statusRecord {
	s := e.standing.summary()
	rec := statusRecord{entry: e, status: s.status, level: slog.LevelWarn, msg: "health check degraded", err: e.standing.err}
	switch {
	case s.inWindow():
		rec.msg, rec.time = "health check failing, within grace", slog.Duration("grace_left", max(s.graceEnds.Sub(r.clock.counted(now)), 0))
	case s.status == Fail:
		rec.msg, rec.time = "health check failed", slog.Duration("grace_left", time.Duration(0))
		// Waiting for a dependency at boot is normal; losing it is not.
		lost := e.standing.state.Earned && e.Probes != Liveness
		if e.Mode == Enforce && (lost || s.dead || e.Probes&Liveness != 0 && r.phase.judgesLiveness()) {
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

func (rec *statusRecord) attrs(v verdict) []slog.Attr {
	e := rec.entry
	attrs := append(make([]slog.Attr, 0, 6),
		slog.String("check", e.Name), slog.String("status", rec.status.String()), slog.String("mode", e.Mode.String()),
		slog.Bool("ready", v.passes(Readiness)), slog.Bool("live", v.passes(Liveness)))
	if e.heldByFlag {
		attrs = append(attrs, slog.String("flag", e.Flag))
	}
	if rec.time.Key != "" {
		attrs = append(attrs, rec.time)
	}
	return attrs
}

func (r *Registry) logStatusLocked(e *entry, now moment) {
	rec := r.describeLocked(e, now)
	if rec.err != nil || e.journal != nil {
		if ended := e.openJournal().follow(e.standing.summary(), now); ended.Key != "" {
			rec.time = ended
		}
	}
	if n := len(r.unlogged); n > 0 && r.unlogged[n-1].entry == e && r.unlogged[n-1].msg == rec.msg {
		r.unlogged = r.unlogged[:n-1] // two steps of one change
	}
	r.unlogged = append(r.unlogged, rec)
}

// writeLogLocked queues the records, once the verdict has been published.
func (r *Registry) writeLogLocked(now moment) {
	for _, rec := range r.unlogged {
		var cause *logqueue.Cause
		if rec.err != nil {
			cause = &rec.entry.journal.cause
		}
		r.log.AddCause(cause, now.Time, rec.level, rec.msg, rec.err, rec.attrs(r.verdict()))
	}
	if clear(r.unlogged); cap(r.unlogged) > 16 {
		r.unlogged = nil // one change of all checks is not to cost memory for ever
	}
	r.unlogged = r.unlogged[:0]
}

// lookAtCauseLocked has the entry's error logged if its text has changed, which
// only the log's own goroutine may find out.
func (r *Registry) lookAtCauseLocked(e *entry, now moment) {
	if e.standing.err == nil || now.age < e.journal.nextLook {
		return
	}
	e.journal.nextLook = now.age + causeLook
	rec := r.describeLocked(e, now)
	r.log.AddIfNew(&e.journal.cause, now.Time, rec.level, "health check has a new cause", rec.err, rec.attrs(r.verdict()))
}

func (r *Registry) logCrashLocked(e *entry, err error, stack string) {
	if j := e.openJournal(); !j.stackLogged && !e.retired {
		j.stackLogged = e.standing.state.InOutage()
		r.log.Add(slog.LevelError, "health checker panicked", err, "check", e.Name, "stack", stack)
	}
}
