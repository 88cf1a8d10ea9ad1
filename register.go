package health

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/validate"
	"github.com/health/health/internal/vars"
)

// Register adds checks, before or after Start. It adds all of them or none, and
// its error lists every problem found in the checks and their variables. After
// Close it returns [ErrClosed].
func (r *Registry) Register(checks ...Check) error {
	for {
		overtaken, err := r.register(checks, r.env.Load())
		if overtaken {
			continue
		}
		if err != nil && !r.IsClosed() {
			// A service that drops the error would be ready without its checks, so it is logged too.
			const msg = "health checks are not registered: they or their variables cannot be applied"
			r.log.Add(slog.LevelError, msg, err)
		}
		return err
	}
}

// register does nothing if Override has replaced env while the checks were being
// validated, which runs user code.
func (r *Registry) register(checks []Check, env *vars.Set) (overtaken bool, err error) {
	entries := make([]*entry, len(checks))
	problems := make([][]error, len(checks))
	for i, c := range checks {
		entries[i], problems[i] = newEntry(r, c, env)
	}

	var newFlags []string
	r.locked(func(now counted.Moment) {
		overtaken = r.env.Load() != env
		if overtaken || r.phase.closed {
			err = ErrClosed
			return
		}
		var claimed []*entry
		for i, e := range entries {
			if !validate.Name(e.Name) {
				continue // That is among its problems already.
			}
			flagIsNew, clash := r.claims.Claim(&e.Name, e.Flag)
			if clash != nil {
				problems[i] = append(problems[i], clash)
				continue
			}
			claimed = append(claimed, e)
			if flagIsNew && r.phase.begun {
				newFlags = append(newFlags, e.Flag)
			}
		}
		anyProblem := slices.ContainsFunc(problems, func(errs []error) bool { return len(errs) > 0 })
		if env.Err == nil && !anyProblem {
			r.admitLocked(entries, now)
			return
		}
		for _, e := range claimed {
			r.claims.Release(e.Name, e.Flag)
		}
	})
	if err != nil {
		return overtaken, err
	}

	all := multierror.Append(&multierror.Error{ErrorFormat: oneLine}, env.Err)
	for i, errs := range problems {
		for _, err := range errs {
			all.Errors = append(all.Errors, fmt.Errorf("check %s: %w", safetext.Quote(checks[i].Name), err))
		}
	}
	if len(all.Errors) == 0 {
		r.warnOfSlips(env, nil, newFlags)
	}
	return false, all.ErrorOrNil()
}

// admitLocked puts entries whose names are claimed into service.
func (r *Registry) admitLocked(entries []*entry, now counted.Moment) {
	r.sorted = nil
	registeredAt := now.Wall
	r.log.Reserve(logRoomPerCheck * (len(r.checks) + len(entries)))
	for _, e := range entries {
		r.registered++
		e.serial = r.registered
		e.since = &registeredAt
		r.checks[e.Name] = e
		r.recountLocked(e)
		r.watch.note(e)
		if e.source() != nil {
			e.source().subscribe(e)
		}
		if r.phase.started {
			r.stepLocked(e, track.Event{Kind: track.StartupOver}, now)
		}
		r.hearAbortLocked(e, now)
	}
	if r.phase.begun {
		r.beginLocked(entries, now)
	}
}

// Checks returns the registered checks as they were written, in name order.
func (r *Registry) Checks() (all []Check) {
	r.locked(func(counted.Moment) {
		for _, e := range r.checks {
			all = append(all, e.Check)
		}
	})
	slices.SortFunc(all, func(a, b Check) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Unregister removes a check and cancels its running attempt. It reports
// whether there was a check of that name.
func (r *Registry) Unregister(name string) (found bool) {
	r.locked(func(now counted.Moment) {
		e := r.checks[name]
		found = e != nil
		if !found {
			return
		}
		r.retireLocked(e, now)
		r.claims.Release(e.Name, e.Flag)
		delete(r.checks, name)
		r.sorted = nil
		r.recountLocked(e)
		r.watch.note(e)
	})
	return found
}

// inOrderLocked returns the checks in name order. Sorting waits until somebody reads,
// so that registering one check at a time stays linear. The slice is never
// written again.
func (r *Registry) inOrderLocked() []*entry {
	if r.sorted == nil {
		byName := func(a, b *entry) int { return strings.Compare(a.Name, b.Name) }
		r.sorted = slices.SortedFunc(maps.Values(r.checks), byName)
	}
	return r.sorted
}
