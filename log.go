package health

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/safetext"
)

const (
	logBacklog         = 4096 // records that may wait for the handler,
	logBacklogPerCheck = 4    // and this many more for each check
	logFlushLimit      = 250 * time.Millisecond
	maxLoggedError     = 8 << 10
)

// A logQueue hands records to the user's handler, in order, on a goroutine that
// exists only while there are some. So a handler that blocks, or calls the
// registry, holds up nothing but the log.
type logQueue struct {
	logger *slog.Logger

	mu      sync.Mutex
	backlog []*logLine
	room    int
	dropped int
	idle    chan struct{} // closed when the writer ends; nil if there is none
}

type logLine struct {
	at    time.Time
	level slog.Level
	msg   string
	attrs []any // keys and values, as slog takes them
	err   error // turned into text by the writer: Error is user code
}

func (q *logQueue) statusChanged(e *entry, verdict Probe) {
	level, msg := slog.LevelWarn, "health check degraded"
	attrs := []any{
		"check", e.Name, "status", Status(e.state.Status).String(), "mode", e.Mode.String(),
		"ready", verdict&Readiness != 0, "live", verdict&Liveness != 0,
	}
	if e.heldByFlag {
		attrs = append(attrs, "flag", e.Flag)
	}
	switch {
	case e.state.InWindow():
		msg, attrs = "health check failing, within grace", append(attrs, "grace_left", e.Grace)
	case e.state.Status == grace.Fail:
		msg, attrs = "health check failed", append(attrs, "grace_left", time.Duration(0))
		// Waiting for a dependency at boot is normal; losing it is not.
		if e.Mode == Enforce && (e.state.Earned || e.Probes&Liveness != 0) {
			level = slog.LevelError
		}
	case e.state.Status == grace.Pass:
		level, msg = slog.LevelInfo, "health check passing"
	case e.state.Status == grace.Pending:
		level, msg = slog.LevelInfo, "health check must pass again"
	}
	q.note(level, msg, e.err, attrs...)
}

// makeRoom lets the backlog hold a change of all checks at once.
func (q *logQueue) makeRoom(checks int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.room = max(q.room, checks*logBacklogPerCheck)
}

// note queues a record. err may be nil.
func (q *logQueue) note(level slog.Level, msg string, err error, attrs ...any) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog) >= logBacklog+q.room {
		q.dropped++
		return
	}
	q.reportDrops()
	q.backlog = append(q.backlog, &logLine{time.Now(), level, msg, attrs, err})
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.write()
	}
}

// reportDrops queues the count of dropped records at the place of the gap.
func (q *logQueue) reportDrops() {
	if q.dropped > 0 {
		q.backlog = append(q.backlog, &logLine{at: time.Now(), level: slog.LevelWarn,
			msg: "health log records dropped: the handler is too slow", attrs: []any{"dropped", q.dropped}})
		q.dropped = 0
	}
}

// next returns the oldest line, or nil, after which the writer must end.
func (q *logQueue) next() *logLine {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog) == 0 {
		q.reportDrops()
	}
	if len(q.backlog) == 0 {
		close(q.idle)
		q.backlog, q.idle = nil, nil
		return nil
	}
	line := q.backlog[0]
	q.backlog[0], q.backlog = nil, q.backlog[1:]
	return line
}

func (q *logQueue) write() {
	finished := false
	defer func() {
		if !finished { // the handler panicked or exited: lose that record only
			_ = recover()
			go q.write()
		}
	}()
	ctx := context.Background()
	for line := q.next(); line != nil; line = q.next() {
		handler := cmp.Or(q.logger, slog.Default()).Handler()
		if !handler.Enabled(ctx, line.level) {
			continue
		}
		record := slog.NewRecord(line.at, line.level, line.msg, 0)
		record.Add(line.attrs...)
		if line.err != nil {
			record.Add("error", errorText(line.err, maxLoggedError))
		}
		_ = handler.Handle(ctx, record) // there is nowhere to report a broken log
	}
	finished = true
}

func (q *logQueue) flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(logFlushLimit):
		}
	}
}

// errorText goes through fmt, which survives an Error method that panics.
func errorText(err error, limit int) string { return safetext.Line(fmt.Sprint(err), limit) }
