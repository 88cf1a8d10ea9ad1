package health

import (
	"context"
	"time"

	"github.com/health/health/internal/grace"
)

// An entry is a registered check. Check and the fields beside it never change;
// the registry's lock guards the rest.
type entry struct {
	Check      // as in force, after the environment and the defaults
	reg        *Registry
	envKey     string
	heldByFlag bool   // only Flag keeps it from being enforced
	source     source // the checker, if it is one of ours that can be read in place

	// What the results add up to.
	state              grace.State
	err                error
	since              time.Time
	lastRun, lastPass  time.Time
	duration           time.Duration
	attempts, failures uint64
	holds              Probe // the probes whose condition the check does not meet
	awaited            bool  // a first pass is outstanding
	stackLogged        bool  // in this outage

	// The schedule.
	retired      bool
	attempting   bool   // attempt number seq awaits its result
	seq          uint64 // attempts begun
	called       uint64 // the attempt that the latest call was made for
	began, due   time.Time
	waitingSince time.Time
	place        int                // in the schedule; zero if it is not there
	cancel       context.CancelFunc // non-nil while a call is in the checker
	base         context.Context    // of every attempt
	refreshes    []refreshTicket
}

func newEntry(r *Registry, c Check, heldByFlag bool) *entry {
	e := &entry{Check: c, reg: r, envKey: envKey(c.Name), heldByFlag: heldByFlag, awaited: true, base: context.Background()}
	// Match the concrete type: a checker that merely embeds a Gate may have a
	// Check method of its own, and must be called.
	switch source := c.Checker.(type) {
	case *Gate:
		e.source, e.SuccessThreshold = source, 1
	case *Heartbeat:
		e.source = source
	}
	return e
}

// A reading is what a checker said, already classified, so that recording it
// needs no call into the error's methods.
type reading struct {
	err     error
	outcome grace.Outcome
}

func readingOf(err error) reading { return reading{err, outcomeOf(err)} }

// record feeds the current attempt's result to the grace state machine, and
// tells the aggregator, the log and the watchers what changed.
func (e *entry) record(got reading, now time.Time) {
	before, awaited := e.state, e.awaited
	policy := grace.Policy{Grace: e.Grace, Threshold: e.SuccessThreshold, Unearned: e.Probes&Liveness != 0}
	e.state = before.Next(policy, got.outcome, e.reg.graceClock(e.began), e.reg.graceClock(now))

	e.attempts++
	e.lastRun, e.duration = now, now.Sub(e.began)
	if got.outcome.OK() {
		e.lastPass, e.awaited = now, false
	} else {
		e.failures++
	}
	// A pass that does not yet end the outage leaves its cause on show.
	if !got.outcome.OK() || !e.state.InOutage() {
		e.err = got.err
	}
	if !e.state.InOutage() {
		e.stackLogged = false
	}
	if e.state.Status != before.Status {
		e.since = now
	}

	changed := e.state.Status != before.Status || e.state.InWindow() != before.InWindow()
	if changed || e.awaited != awaited {
		e.reg.recount(e)
		e.reg.announce(e, false)
	}
	if changed {
		e.reg.log.statusChanged(e, e.reg.passing())
	}
}

func (e *entry) result() (res Result) {
	e.fill(&res)
	return res
}

// fill writes in place, since copying a Result is most of a survey's cost.
func (e *entry) fill(res *Result) {
	res.Name, res.Status, res.Err = e.Name, Status(e.state.Status), e.err
	res.Probes, res.Mode, res.Grace = e.Probes, e.Mode, e.Grace
	res.Since, res.GraceEnds, res.LastRun, res.LastPass = e.since, e.state.Ends, e.lastRun, e.lastPass
	res.Duration, res.Attempts, res.Failures = e.duration, e.attempts, e.failures
	if e.reg.paused() {
		res.GraceEnds = e.state.Delay(time.Since(e.reg.pausedAt)).Ends
	}
}
