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
	"github.com/health/health/internal/usercode"
)

const (
	baseRoom   = 4096 // This many records may always wait for the handler.
	flushLimit = 250 * time.Millisecond

	// MaxError is the most of an error's text that is logged.
	MaxError = 8 << 10
)

// A Queue hands records to a handler, in order, on a goroutine that exists only
// while there are some. It is safe for concurrent use, and the zero value works.
type Queue struct {
	Logger *slog.Logger // nil means slog.Default()

	mu        sync.Mutex
	backlog   []func()
	extraRoom int
	dropped   int
	idle      chan struct{} // It is closed when the writer ends, and is nil if there is no writer.
}

// Reserve lets at least n more records wait than the 4,096 that always may.
func (q *Queue) Reserve(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.extraRoom = max(q.extraRoom, n)
}

// Add queues a record. err may be nil, and args are keys and values, as slog takes them.
func (q *Queue) Add(level slog.Level, msg string, err error, args ...any) {
	record := slog.NewRecord(time.Now(), level, msg, 0)
	record.Add(args...)
	q.Do(func() {
		if err != nil { // Its Error method is user code too.
			record.Add("error", safetext.Error(err, MaxError))
		}
		q.Write(record)
	})
}

// Do has the writer call a function that may call [Queue.Write]. If there is no
// room, it counts a record as dropped, and returns false.
func (q *Queue) Do(write func()) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog) >= baseRoom+q.extraRoom {
		q.dropped++
		return false
	}
	q.reportDropsLocked()
	q.backlog = append(q.backlog, write)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.work()
	}
	return true
}

// Write hands a record to the handler. It is for the writer alone.
func (q *Queue) Write(record slog.Record) {
	ctx := context.Background()
	handler := cmp.Or(q.Logger, slog.Default()).Handler()
	if handler.Enabled(ctx, record.Level) {
		_ = handler.Handle(ctx, record) // There is nowhere to report a broken log.
	}
}

// reportDropsLocked queues the count of dropped records at the place of the gap.
func (q *Queue) reportDropsLocked() {
	if q.dropped > 0 {
		record := slog.NewRecord(time.Now(), slog.LevelWarn, "health log records dropped: the handler is too slow", 0)
		record.Add("dropped", q.dropped)
		q.backlog = append(q.backlog, func() { q.Write(record) })
		q.dropped = 0
	}
}

// next returns the oldest function, or nil, after which the writer must end.
func (q *Queue) next() (write func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog) == 0 {
		q.reportDropsLocked()
	}
	if len(q.backlog) == 0 {
		close(q.idle)
		q.backlog = nil
		q.idle = nil
		return nil
	}
	write = q.backlog[0]
	q.backlog[0] = nil
	q.backlog = q.backlog[1:]
	return write
}

func (q *Queue) work() {
	usercode.Run(func() error {
		for write := q.next(); write != nil; write = q.next() {
			write()
		}
		return nil
	}, func(crash error) {
		if crash != nil { // The handler has crashed, which must lose that record only.
			go q.work()
		}
	})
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
