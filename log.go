package health

import (
	"log/slog"
	"time"

	"github.com/health/health/internal/grace"
)

// logRoomPerCheck lets the log's backlog hold a change of all checks at once.
const logRoomPerCheck = 4

// logStatusLocked writes the record of a check's new status.
func (r *Registry) logStatusLocked(e *entry) {
	state, v := e.standing.state, r.judgeLocked()
	level, msg := slog.LevelWarn, "health check degraded"
	attrs := []any{ // any: keys and values, as slog takes them
		"check", e.Name, "status", Status(state.Status).String(), "mode", e.Mode.String(),
		"ready", v.passes(Readiness), "live", v.passes(Liveness),
	}
	if e.heldByFlag {
		attrs = append(attrs, "flag", e.Flag)
	}
	switch {
	case state.InWindow():
		msg, attrs = "health check failing, within grace", append(attrs, "grace_left", e.Grace)
	case state.Status == grace.Fail:
		msg, attrs = "health check failed", append(attrs, "grace_left", time.Duration(0))
		// Waiting for a dependency at boot is normal; losing it is not.
		if e.Mode == Enforce && (state.Earned || e.Probes&Liveness != 0) {
			level = slog.LevelError
		}
	case state.Status == grace.Pass:
		level, msg = slog.LevelInfo, "health check passing"
	case state.Status == grace.Pending:
		level, msg = slog.LevelInfo, "health check must pass again"
	}
	r.log.Add(level, msg, e.standing.err, attrs...)
}
