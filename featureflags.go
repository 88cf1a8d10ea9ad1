package health

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/vars"
)

// This file applies the variables, which package vars reads, to the checks.

// environment returns a copy of env, or if that is nil, of the process's.
func environment(env map[string]string) map[string]string {
	if env != nil {
		return maps.Clone(env)
	}
	env = map[string]string{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// Variable is for an add-on that has a variable of its own under the registry's prefix. It
// returns the full name, and the present value without the white space or quotes round it.
// Call it before Start, so that the variable is not reported as a stray.
func (r *Registry) Variable(suffix string) (name, value string) {
	r.locked(func(counted.Moment) { name, value = r.claims.Declare(r.env.Load(), suffix) })
	if why := envvalue.WhyUnusable(value); why != nil {
		r.log.Add(slog.LevelError, "health variable cannot be read, and counts as unset", why, "variable", name)
		return name, ""
	}
	return name, value
}

// mode returns the mode that is in force.
func (e *entry) mode() Mode { return Mode(e.life.Mode) }

// holdingFlag returns the variable that would have the check enforced, if any.
func (e *entry) holdingFlag() string {
	if e.life.HeldByFlag {
		return e.Flag
	}
	return ""
}

// Override replaces the layer of variables that can change while the registry
// runs; nil clears it. Names and values are those of the environment, flags
// included, and each wins over the environment's: an empty one unsets it.
// Package reload feeds the layer from files.
//
// It applies all of the layer or none, and its error names each bad variable. The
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
func (r *Registry) Override(layer map[string]string) error {
	env := r.env.Load().With(layer)
	validated := map[*entry]error{}
	for {
		var p plan
		var old *vars.Set // It stays nil if nothing is applied, or if Start has yet to look at the variables.
		r.locked(func(now counted.Moment) {
			p = r.planLocked(env, validated)
			if p.err != nil || len(p.unvalidated) > 0 {
				return
			}
			if r.phase.begun {
				old = r.env.Load()
			}
			r.carryOutLocked(p, env, now)
		})
		if old != nil {
			r.warnOfUnread(env, old)
		}
		if len(p.unvalidated) == 0 {
			return p.err
		}
		for _, e := range p.unvalidated { // Validate is user code, so it runs outside the lock.
			validated[e] = validateChecker(e.Checker)
		}
	}
}

// A plan is what new variables would do.
type plan struct {
	changes     []change
	unvalidated []*entry // These would come back from Off.
	maintenance bool
	err         error
}

type change struct {
	entry *entry
	to    track.Policy
}

func (r *Registry) planLocked(env *vars.Set, validated map[*entry]error) (p plan) {
	if r.phase.closed {
		return plan{err: ErrClosed}
	}
	maintenance, err := env.Maintenance()
	errs := multierror.Append(&multierror.Error{ErrorFormat: oneLine}, err)
	errs.Errors = append(errs.Errors, r.claims.Unusable(env)...)
	reported := map[string]bool{} // Checks may share a flag, whose error is reported once.
	for _, e := range r.inOrderLocked() {
		to, unreadable := env.Apply(e.Name, e.Flag, e.policy())
		for _, bad := range unreadable {
			if text := bad.Error(); !reported[text] {
				reported[text] = true
				errs.Errors = append(errs.Errors, bad)
			}
		}
		if e.mode() == Off && to.Mode != track.Off {
			if err, done := validated[e]; !done {
				p.unvalidated = append(p.unvalidated, e)
			} else if err != nil {
				err = fmt.Errorf("check %s cannot be switched on: %w", safetext.Quote(e.Name), err)
				errs.Errors = append(errs.Errors, fmt.Errorf("%s: %w", env.ModeName(e.Name), err))
			}
		}
		if to != e.life.Policy {
			p.changes = append(p.changes, change{e, to})
		}
	}
	p.maintenance = maintenance
	p.err = errs.ErrorOrNil()
	return p
}

func (r *Registry) carryOutLocked(p plan, env *vars.Set, now counted.Moment) {
	old := r.env.Swap(env)
	for _, c := range p.changes {
		e := c.entry
		if c.to.Mode == track.Off {
			e.flushLog()
		}
		env.Changes(old, e.Name, e.Flag, e.life.Policy, c.to, func(from, to, name, value string) {
			r.log.Add(slog.LevelInfo, "health setting changed", nil,
				"check", e.Name, "from", from, "to", to, "variable", name, "value", value)
		})
		r.stepLocked(e, track.Event{Kind: track.Configure, Policy: &c.to}, now)
	}
	r.setMaintenanceLocked(p.maintenance, env.MaintenanceName(), now)
}

func (r *Registry) logInForce(e *entry) {
	r.env.Load().InForce(e.Name, e.Flag, func(name, value string) {
		r.log.Add(slog.LevelInfo, "health variable in force", nil, "check", e.Name, "variable", name, "value", value)
	})
}

// warnOfUnread logs the variables that look as if they were meant for a check, but
// that none reads. It leaves out those that old, which may be nil, has too. The
// search is made without the lock.
func (r *Registry) warnOfUnread(env, old *vars.Set) {
	var claims vars.Claims
	r.locked(func(counted.Moment) { claims = r.claims.Clone() })
	r.warnOfSlips(env, old, claims.Flags())
	if old == nil && env.MisplacedMaintenance() {
		const msg = "health variable has no effect in the environment: set it through Override or package reload"
		r.log.Add(slog.LevelWarn, msg, nil, "variable", env.MaintenanceName())
	}
	env.Strays(old, claims, func(name, nearest string) {
		r.log.Add(slog.LevelWarn, "health variable matches no check registered so far", nil,
			"variable", safetext.Line(name, 256), "nearest", cmp.Or(nearest, "(none)"))
	})
}

// warnOfSlips logs each flag that is unset while a variable of a similar name is set.
func (r *Registry) warnOfSlips(env, old *vars.Set, flags []string) {
	for _, flag := range flags {
		for _, name := range env.Slips(old, flag) {
			claimed := false
			r.locked(func(counted.Moment) { claimed = r.claims.Has(name) })
			if !claimed {
				r.log.Add(slog.LevelWarn, "health flag is unset, but a variable of a similar name is set", nil,
					"flag", flag, "variable", safetext.Line(name, 256))
				break
			}
		}
	}
}
