package health

import (
	"errors"
	"log/slog"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/journal"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/track"
)

// This file tells package journal, which decides what is logged, of the checks.

// logRoomPerCheck lets the log's backlog hold a change of all checks at once.
const logRoomPerCheck = 4

// A pendingNote waits for the verdict that its step leads to.
type pendingNote struct {
	page *journal.Page
	note *journal.Note
}

// noteLocked describes an entry after a step. got and added are the reading that
// the step brought and the transition that it made, or nil.
func (r *Registry) noteLocked(e *entry, changed bool, got *outcome.Reading, added *historyItem, now counted.Moment) {
	state := e.life.State
	onLiveness := e.Probes&Liveness != 0
	n := &journal.Note{
		At:       now.Wall,
		Changed:  changed,
		State:    state,
		Err:      e.life.Err,
		Liveness: onLiveness,
		Check:    e.Name,
		Status:   statusOf[state].String(),
		Mode:     e.mode().String(),
		Flag:     e.holdingFlag(),
	}
	// Waiting for a dependency at boot is normal; losing it is not.
	lost := e.life.HasPassed && e.Probes != Liveness
	restarts := onLiveness && r.phase.judgesLiveness()
	costly := lost || restarts || state == track.Dead
	n.Grave = e.mode() == Enforce && costly
	if state.InWindow() {
		n.GraceLeft = max(e.life.GraceLeft(now), 0)
	}
	if got != nil {
		n.Crash = got.Crash
	}
	if added != nil && added.cause != nil {
		n.TooLong = func(start string) { r.shorten(added.cause, n.Err, start) }
	}

	page := e.readExtras().page
	if page == nil {
		page = &journal.Page{Log: &r.log}
		if n.Err != nil || n.Crash != nil {
			e.editExtras().page = page // Most checks never fail, and so never keep a page.
		}
	}
	r.unlogged = append(r.unlogged, pendingNote{page, n})
}

// writeLogLocked hands the notes over, once the verdict has been published.
func (r *Registry) writeLogLocked() {
	for _, p := range r.unlogged {
		p.note.Ready = r.verdict().passes(Readiness)
		p.note.Live = r.verdict().passes(Liveness)
		p.page.Note(p.note)
	}
	r.unlogged = nil
}

// flushLog logs a new cause that is still waiting, of a check that stops running.
func (e *entry) flushLog() {
	if page := e.readExtras().page; page != nil {
		page.Flush()
	}
}

// shorten replaces a huge error in the history by the start of its text.
func (r *Registry) shorten(c *cause, err error, start string) {
	got := outcome.Of(err)
	short := outcome.As(WithReason(errors.New(start), got.Reason), got.Outcome)
	r.locked(func(counted.Moment) { c.err = short })
}

// hints are said once, about mistakes that would otherwise get no word.
type hints struct {
	start    bool // The hint about a probe before Start has been given.
	wait     bool // The heartbeats have been looked at for the hint about WaitReady.
	wasReady bool // A call of WaitReady has found the registry ready.
}

func (r *Registry) hintAtStart() {
	r.locked(func(counted.Moment) {
		if !r.hints.start && !r.phase.begun && !r.phase.closed {
			r.hints.start = true
			r.log.Add(slog.LevelWarn, "health probe before Start: the service is unready, "+
				"and no check runs, until Registry.Start is called", nil)
		}
	})
}

// noteWaitLocked looks for a loop that beats only while the registry is ready.
func (r *Registry) noteWaitLocked(ready bool) {
	r.hints.wasReady = r.hints.wasReady || ready
	if ready || !r.hints.wasReady || r.hints.wait || r.phase.leaving() {
		return
	}
	r.hints.wait = true
	for _, e := range r.checks {
		for h := range e.heartbeats {
			if e.Probes&Liveness != 0 && h.last.Load() != onStandby {
				r.log.Add(slog.LevelWarn, "health: if the loop that waits in WaitReady beats this heartbeat, "+
					"an outage will restart the process: call Standby first, or use service.Loop", nil,
					"check", e.Name)
			}
		}
	}
}
