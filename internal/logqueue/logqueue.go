// Package logqueue keeps a log handler, which is user code, from holding
// anything up but the log.
package logqueue

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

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
	attrs []slog.Attr
	err   error // turned into text by the writer: Error is user code

	cause *Cause // to remember the text in, or nil
	ifNew bool
}

// Reserve lets at least n more records wait than the 4,096 that always may.
func (q *Queue) Reserve(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.extraRoom = max(q.extraRoom, n)
}

// Add queues a record, or counts it as dropped. err may be nil, and args are
// keys and values, as slog takes them.
func (q *Queue) Add(level slog.Level, msg string, err error, args ...any) {
	q.AddCause(nil, time.Now(), level, msg, err, slog.Group("", args...).Value.Group())
}

// WarnOfUnit logs a duration that is so short that its unit was probably forgotten.
// Refusing it would break programs that run. args are as for Add, and come first.
func (q *Queue) WarnOfUnit(field string, d time.Duration, args ...any) {
	if d > 0 && d < time.Millisecond {
		q.Add(slog.LevelWarn, "health duration is under a millisecond: a bare number in Go is nanoseconds", nil,
			append(args, "field", field, "value", d)...)
	}
}

// A Cause remembers the last error that was logged of one thing. The zero value works.
type Cause struct {
	waiting atomic.Bool // a record of AddIfNew is in the queue

	// Only the writer uses these.
	text      string
	lastFound time.Time // when a new text was last logged by AddIfNew
}

// AddCause is like Add, and remembers the text of err in c, unless that is nil.
func (q *Queue) AddCause(c *Cause, now time.Time, level slog.Level, msg string, err error, attrs []slog.Attr) {
	q.add(&record{at: now, level: level, msg: msg, attrs: attrs, err: err, cause: c})
}

// AddIfNew is like AddCause, but the record is written only if the text is not
// the one remembered, and no such record was in the last minute. Call it again
// and again: at most one waits, and one that finds no room is no loss.
func (q *Queue) AddIfNew(c *Cause, now time.Time, level slog.Level, msg string, err error, attrs []slog.Attr) {
	if c.waiting.CompareAndSwap(false, true) {
		q.add(&record{at: now, level: level, msg: msg, attrs: attrs, err: err, cause: c, ifNew: true})
	}
}

func (q *Queue) add(r *record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.backlog) >= baseRoom+q.extraRoom {
		if r.ifNew {
			r.cause.waiting.Store(false)
		} else {
			q.dropped++
		}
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
			msg: "health log records dropped: the handler is too slow", attrs: []slog.Attr{slog.Int("dropped", q.dropped)}})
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
	if r.ifNew {
		r.cause.waiting.Store(false)
		if !r.cause.lastFound.IsZero() && r.at.Sub(r.cause.lastFound) < time.Minute {
			return
		}
	}
	ctx := context.Background()
	if !handler.Enabled(ctx, r.level) {
		return
	}
	out := slog.NewRecord(r.at, r.level, r.msg, 0)
	out.AddAttrs(r.attrs...)
	if r.err != nil {
		text := safetext.Error(r.err, maxError)
		if r.ifNew {
			if gist(text) == r.cause.text {
				return
			}
			r.cause.lastFound = r.at
		}
		if r.cause != nil {
			r.cause.text = gist(text)
		}
		out.Add("error", text)
	}
	_ = handler.Handle(ctx, out) // there is nowhere to report a broken log
}

// gist leaves the durations out of a text: an error that says how long it has
// lasted is no new cause.
func gist(text string) string {
	return strings.Join(slices.DeleteFunc(strings.Fields(text), func(word string) bool {
		_, err := time.ParseDuration(strings.Trim(word, "().,:;"))
		return err == nil && strings.ContainsFunc(word, unicode.IsLetter)
	}), " ")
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
