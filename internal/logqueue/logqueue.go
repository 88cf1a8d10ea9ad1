// Package logqueue keeps a log handler, which is user code, from holding
// anything up but the log.
package logqueue

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/health/health/internal/safetext"
)

const (
	baseRoom   = 4096 // records that may wait for the handler
	flushLimit = 250 * time.Millisecond
	maxError   = 8 << 10
)

// A Queue hands records to a handler, in order, on a goroutine that exists only
// while there are some. It is safe for concurrent use, and the zero value works.
type Queue struct {
	Logger *slog.Logger // nil means slog.Default()

	mu        sync.Mutex
	backlog   []*record
	extraRoom int
	dropped   int
	idle      chan struct{} // closed when the writer ends; nil if there is none
}

type record struct {
	at    time.Time
	level slog.Level
	msg   string
	attrs []any // keys and values, as slog takes them
	err   error // turned into text by the writer: Error is user code
}

// Reserve lets at least n more records wait than the 4,096 that always may.
func (q *Queue) Reserve(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.extraRoom = max(q.extraRoom, n)
}

// Add queues a record, or counts it as dropped. err may be nil.
func (q *Queue) Add(level slog.Level, msg string, err error, attrs ...any) {
	q.add(&record{at: time.Now(), level: level, msg: msg, attrs: attrs, err: err})
}

func (q *Queue) add(r *record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog) >= baseRoom+q.extraRoom {
		q.dropped++
		return
	}
	q.reportDropsLocked()
	q.backlog = append(q.backlog, r)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.write()
	}
}

// reportDropsLocked queues the count of dropped records at the place of the gap.
func (q *Queue) reportDropsLocked() {
	if q.dropped > 0 {
		q.backlog = append(q.backlog, &record{at: time.Now(), level: slog.LevelWarn,
			msg: "health log records dropped: the handler is too slow", attrs: []any{"dropped", q.dropped}})
		q.dropped = 0
	}
}

// next returns the oldest record, or nil, after which the writer must end.
func (q *Queue) next() *record {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog) == 0 {
		q.reportDropsLocked()
	}
	if len(q.backlog) == 0 {
		close(q.idle)
		q.backlog, q.idle = nil, nil
		return nil
	}
	r := q.backlog[0]
	q.backlog[0], q.backlog = nil, q.backlog[1:]
	return r
}

func (q *Queue) write() {
	finished := false
	defer func() {
		if !finished { // the handler panicked or exited: lose that record only
			_ = recover()
			go q.write()
		}
	}()
	for r := q.next(); r != nil; r = q.next() {
		r.writeTo(cmp.Or(q.Logger, slog.Default()).Handler())
	}
	finished = true
}

func (r *record) writeTo(handler slog.Handler) {
	ctx := context.Background()
	if !handler.Enabled(ctx, r.level) {
		return
	}
	out := slog.NewRecord(r.at, r.level, r.msg, 0)
	out.Add(r.attrs...)
	if r.err != nil {
		out.Add("error", safetext.Error(r.err, maxError))
	}
	_ = handler.Handle(ctx, out) // there is nowhere to report a broken log
}

// Flush waits until the queue is empty, but for at most 250ms.
func (q *Queue) Flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(flushLimit):
		}
	}
}
