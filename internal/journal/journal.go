// Package journal decides what the log says of a check, and when: one record for
// each change of state, at most one a minute for a cause that changes within a
// state, and one stack for each outage.
package journal

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
)

const (
	// causeGap is the least time between two records of a new cause.
	causeGap = time.Minute

	// compareDelay is the least wait before an error is compared with the last one that was logged.
	// A check may fail a hundred times in it, and only the latest error is compared.
	compareDelay = time.Second

	outage = "outage"
)

// entries are what each state is logged as.
var entries = [...]struct {
	level        slog.Level
	msg, trouble string
}{
	track.Untried:     {slog.LevelInfo, "health check must pass again", ""},
	track.Waiting:     {slog.LevelInfo, "health check pending", "pending_for"},
	track.OnProbation: {slog.LevelWarn, "health check failing, within grace", outage},
	track.Passing:     {slog.LevelInfo, "health check passing", ""},
	track.Degraded:    {slog.LevelWarn, "health check degraded", "degraded_for"},
	track.Excused:     {slog.LevelWarn, "health check failing, but excused", outage},
	track.Tolerated:   {slog.LevelWarn, "health check failing, within grace", outage},
	track.Failed:      {slog.LevelWarn, "health check failed", outage},
	track.Dead:        {slog.LevelWarn, "health check failed", outage},
}

// A Note is a check after a step.
type Note struct {
	At                  time.Time
	Changed             bool // Its state has changed. Otherwise at most its error has.
	State               track.State
	Check, Status, Mode string
	Flag                string // It is set if the flag alone keeps the check from being enforced.
	Err                 error
	Crash               *outcome.Crash // It is set if a call has just crashed.
	GraceLeft           time.Duration
	Liveness            bool // The check is on the liveness probe.
	Grave               bool // A failure costs the service something that it had.
	Ready, Live         bool // These are the verdicts after the step.

	// TooLong, unless nil, gets the start of Err's text if that had to be cut. Only
	// the log's writer may ask an error for its text, since that can block.
	TooLong func(start string)
}

// A Page is what the log remembers of one check. It is safe for concurrent use.
type Page struct {
	Log *logqueue.Queue

	mu          sync.Mutex
	trouble     string // This attribute will say how long the trouble lasted. It is empty if there is none.
	since       time.Time
	stackLogged bool   // A stack has been logged in this outage.
	cause       string // This is the gist of the last error that was logged.
	quietUntil  time.Time
	unread      *Note       // It holds the latest error, if the writer has yet to compare that.
	timer       *time.Timer // It is set from when an error is unread until the writer has compared it.
}

// Note logs a change of state, or else the error if it is a new cause; and the
// stack of a crash, unless that has been done in this outage.
func (p *Page) Note(n *Note) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case n.Changed:
		p.unread = nil // This record says more.
		record := n.record(p.followLocked(n))
		p.Log.Do(func() { p.write(record, n, n.text()) })
	case n.Err != nil:
		p.unread = n
		p.planLocked()
	}
	if n.Crash != nil && !p.stackLogged {
		p.stackLogged = true
		p.Log.Add(slog.LevelError, "health checker panicked", n.Crash, "check", n.Check, "stack", n.Crash.Stack)
	}
}

// followLocked notes a new state, and returns how long the trouble that it ends
// has lasted, if it ends any.
func (p *Page) followLocked(n *Note) (ended slog.Attr) {
	trouble := entries[n.State].trouble
	if trouble == p.trouble || n.State == track.Untried {
		return ended
	}
	if p.trouble != "" && trouble != outage {
		ended = slog.Duration(p.trouble, n.At.Sub(p.since).Round(time.Millisecond))
	}
	p.trouble = trouble
	p.since = n.At
	p.stackLogged = false
	return ended
}

// planLocked has the writer look at the unread error, once it may log one.
func (p *Page) planLocked() {
	if p.unread != nil && p.timer == nil {
		p.timer = time.AfterFunc(max(time.Until(p.quietUntil), compareDelay), p.Flush)
	}
}

// Flush has the writer look at the unread error now, as for a check that has ended.
func (p *Page) Flush() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
	}
	n := p.unread
	p.unread = nil
	if n == nil {
		p.timer = nil
		return
	}
	queued := p.Log.Do(func() { p.writeIfNew(n) })
	if !queued {
		p.timer = nil
	}
}

func (p *Page) writeIfNew(n *Note) {
	text := n.text()
	p.mu.Lock()
	isNew := gist(text) != p.cause
	p.timer = nil
	if isNew {
		p.quietUntil = time.Now().Add(causeGap)
	}
	p.planLocked()
	p.mu.Unlock()
	if isNew {
		record := n.record(slog.Attr{})
		record.Message = "health check has a new cause"
		p.write(record, n, text)
	}
}

func (p *Page) write(record slog.Record, n *Note, text string) {
	if n.Err != nil {
		p.mu.Lock()
		p.cause = gist(text)
		p.mu.Unlock()
		record.Add("error", text)
	}
	p.Log.Write(record)
}

// record returns the note's log record, without the error. ended may be empty.
func (n *Note) record(ended slog.Attr) slog.Record {
	record := slog.NewRecord(n.At, entries[n.State].level, entries[n.State].msg, 0)
	if n.State.Fails() && n.Grave {
		record.Level = slog.LevelError
	} else if n.State == track.Untried && n.Liveness {
		record.Message = "health check is judged afresh"
	}
	record.Add("check", n.Check, "status", n.Status, "mode", n.Mode, "ready", n.Ready, "live", n.Live)
	if n.Flag != "" {
		record.Add("flag", n.Flag)
	}
	if n.State.InOutage() {
		record.Add("grace_left", n.GraceLeft.Round(time.Millisecond))
	}
	if ended.Key != "" {
		record.AddAttrs(ended)
	}
	return record
}

func (n *Note) text() string {
	if n.Err == nil {
		return ""
	}
	text := safetext.Error(n.Err, logqueue.MaxError)
	const longestEscape = len(`\U0010ffff`)
	wasCut := len(text) > logqueue.MaxError-longestEscape
	if wasCut && n.TooLong != nil {
		n.TooLong(text)
	}
	return text
}

// gist leaves the durations out of a text: an error that says how long it has
// lasted is no new cause.
func gist(text string) string {
	words := slices.DeleteFunc(strings.Fields(text), isDuration)
	return strings.Join(words, " ")
}

func isDuration(word string) bool {
	_, err := time.ParseDuration(strings.Trim(word, "().,:;"))
	return err == nil && strings.ContainsFunc(word, unicode.IsLetter)
}
