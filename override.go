package health

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/safetext"
)

// Override replaces the layer of variables that can change while the registry
// runs; nil clears it. Names and values are those of the environment, flags
// included, and each wins over the environment's: an empty one unsets it.
// Package reload feeds the layer from files.
//
// It applies all of vars or none, and its error names each bad variable. The
// verdicts have changed when it returns, and checks that are registered later
// get the layer too. After Close it returns [ErrClosed].
//
// A check keeps its state. A new Grace moves the end of an open window, but does
// not undo a Fail; a new Interval counts from the last attempt. A check that
// comes back from Off is validated, and holds nothing back until its first
// attempt has ended; on Liveness it is judged afresh, as when startup ends.
//
// HEALTH_MAINTENANCE is a boolean that exists only in this layer. While it is on,
// the registry and its groups are unready with [ErrMaintenance]. Liveness is
// untouched, and checks go on running.
func (r *Registry) Override(vars map[string]string) error {
	env := r.env.Load().with(vars)
	validated := map[*entry]error{}
	for {
		var p plan
		r.locked(func(now moment) {
			if p = r.planLocked(env, validated); p.ready() {
				r.carryOutLocked(p, env, now)
			}
		})
		for _, c := range p.unvalidated { // user code, and so outside the lock
			validated[c.entry] = validateChecker(c.to.Checker)
		}
		switch {
		case p.closed:
			return ErrClosed
		case len(p.unvalidated) > 0:
			continue
		case len(p.errs) > 0:
			return &multierror.Error{Errors: p.errs, ErrorFormat: oneLine}
		}
		return nil
	}
}

// IsInMaintenance reports whether HEALTH_MAINTENANCE is on; see [Registry.Override].
// It is one atomic load.
func (r *Registry) IsInMaintenance() bool { return r.verdict().has(inMaintenance) }

// A plan is what new variables would do.
type plan struct {
	changes     []change
	unvalidated []change // of checks that would come back from Off
	maintenance bool
	errs        []error
	closed      bool
}

type change struct {
	entry *entry
	to    settings
}

func (p plan) ready() bool { return !p.closed && len(p.errs) == 0 && len(p.unvalidated) == 0 }

func (r *Registry) planLocked(env *environment, validated map[*entry]error) (p plan) {
	if p.closed = r.phase.closed; p.closed {
		return p
	}
	var err error
	if p.maintenance, err = env.maintenance(); err != nil {
		p.errs = append(p.errs, err)
	}
	reported := map[string]bool{} // checks may share a flag
	for _, e := range r.inOrderLocked() {
		to, unreadable := env.apply(e.asWritten())
		for _, bad := range unreadable {
			if text := bad.Error(); !reported[text] {
				reported[text] = true
				p.errs = append(p.errs, bad)
			}
		}
		if e.Mode == Off && to.Mode != Off {
			if err, done := validated[e]; !done {
				p.unvalidated = append(p.unvalidated, change{e, to})
			} else if err != nil {
				p.errs = append(p.errs, fmt.Errorf("%s: check %s cannot be switched on: %w", env.name(e.Name, modeField), safetext.Quote(e.Name), err))
			}
		}
		if !e.sameAs(&to) {
			p.changes = append(p.changes, change{e, to})
		}
	}
	return p
}

func (r *Registry) carryOutLocked(p plan, env *environment, now moment) {
	old := r.env.Swap(env)
	for _, c := range p.changes {
		r.logChangeLocked(c, old, env)
		r.resettleLocked(c.entry, c.to, now)
	}
	r.setMaintenanceLocked(p.maintenance, env.maintenanceName())
	if r.phase.begun { // or Start will look
		fresh := maps.Clone(env.layer)
		maps.DeleteFunc(fresh, func(name, _ string) bool { return env.vars[name] == "" || old.vars[name] != "" })
		r.warnOfFlagsLocked(slices.Collect(maps.Keys(r.flags)), fresh)
		r.vocabularyLocked().warnOfStrays(fresh, &r.log)
	}
}

// logChangeLocked logs each field that changes, with the variable that does it.
func (r *Registry) logChangeLocked(c change, old, env *environment) {
	for _, f := range fields {
		from, to := f.show(&c.entry.Check), f.show(&c.to.Check)
		if from == to {
			continue
		}
		name := env.name(c.to.Name, f)
		if env.vars[name] == old.vars[name] {
			name = c.to.Flag
		}
		r.log.Add(slog.LevelInfo, "health setting changed", nil,
			"check", c.to.Name, "from", from, "to", to, "variable", name, "value", envvalue.Clean(env.vars[name]))
	}
}

// resettleLocked gives an entry new settings, and keeps its state.
func (r *Registry) resettleLocked(e *entry, to settings, now moment) {
	from := e.settings
	e.settings = to
	if e.Grace != from.Grace || e.Interval != from.Interval || e.Timeout != from.Timeout || e.RetryInterval != from.RetryInterval {
		e.warnOfUnits(&r.log)
	}
	e.standing.state = e.standing.state.Move(e.Grace - from.Grace)

	a := &e.attempt
	due := false
	switch {
	case from.Mode != Off && e.Mode == Off:
		e.standing.suspend(&r.clock, now)
		a.drop(now)
	case from.Mode == Off && e.Mode != Off:
		e.standing.revive(r.activeLocked(e) && r.phase.started, &r.clock, now)
		r.judgeAfreshLocked(e, now) // nobody has looked meanwhile
		a.waitingSince, due = now.age, true
	case (e.Interval != from.Interval || e.RetryInterval != from.RetryInterval) && !a.open && a.due > now.age:
		ended := a.began + e.standing.duration
		a.due = after(ended, e.pause(e.standing.summary(), ended-a.waitingSince))
	}
	if e.Grace < from.Grace && e.standing.state.InWindow() {
		left, _ := e.graceLeft(&r.clock, now)
		due = due || left <= 0 // only a fresh attempt may end the window
	}
	r.recountLocked(e)
	r.watch.note(e)
	if from.Mode == Observe && e.Mode == Enforce && e.standing.summary().status == Fail {
		r.logStatusLocked(e, now) // this is when it takes the replica out
	}
	if r.rescheduleLocked(e, now); due {
		r.runNowLocked(e, now)
	}
}
