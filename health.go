package health

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/validate"
	"github.com/health/health/internal/vars"
)

// Config configures a [Registry]. The zero value works.
type Config struct {
	// Logger gets one record for each change of a check's status, at most one a
	// minute for a check whose error changes, and none for a probe or an attempt.
	// Nil means slog.Default().
	Logger *slog.Logger

	// EnvPrefix begins the names of the variables that override checks. Empty
	// means "HEALTH".
	EnvPrefix string

	// Env holds the variables. Nil means the process environment, read once, in
	// New.
	Env map[string]string

	// ShowErrors says whether a request may see error text. Nil means that none
	// may, and that answers give only the reason: see [WithReason].
	ShowErrors func(*http.Request) bool

	// ShowHistory says whether a request may see the checks' past, which the query
	// "history" asks for. One that may see error text may see that too. Nil means that any may.
	ShowHistory func(*http.Request) bool

	// Hook is called round each attempt, for tracing. Nil means none.
	Hook Hook
}

// A Registry runs checks and answers probes. Create one with [New].
//
// Its methods are safe for concurrent use, also from a checker or a log
// handler: it runs none of your code under a lock.
type Registry struct {
	published atomic.Uint32 // a verdict

	env         atomic.Pointer[vars.Set] // replaced under the lock
	tracer      tracer
	showErrors  func(*http.Request) bool
	showHistory func(*http.Request) bool
	log         logqueue.Queue
	lifetime    context.Context // ends at Close
	end         context.CancelFunc

	mu         sync.Mutex // guards the rest, and every entry; see locked
	checks     map[string]*entry
	sorted     []*entry // checks in name order; nil when out of date
	claims     vars.Claims
	registered uint64 // checks so far
	phase      phase
	hints      hints
	clock      counted.Clock
	schedule   schedule
	holding    tally
	groups     groups
	unlogged   []pendingNote // since the lock was taken
	watch      audience
	moved      signal // a verdict has, or a group
	progress   signal // an attempt has ended, or a check has stopped running
}

// New returns an empty registry, which is not ready until [Registry.Start].
func New(cfg Config) *Registry {
	env := vars.New(cfg.EnvPrefix, environment(cfg.Env))
	r := &Registry{
		showErrors:  cfg.ShowErrors,
		showHistory: cfg.ShowHistory,
		log:         logqueue.Queue{Logger: cfg.Logger},
		checks:      map[string]*entry{},
		claims:      vars.NewClaims(env),
		clock:       counted.New(time.Now()),
		groups:      groups{byName: map[string]*Group{}, byCheck: map[string][]*Group{}},
		watch:       audience{watchers: map[*watcher]struct{}{}},
	}
	r.tracer.hook, r.tracer.log = cfg.Hook, &r.log
	r.lifetime, r.end = context.WithCancel(context.Background())
	r.env.Store(env)
	r.published.Store(uint32(Liveness))
	return r
}

// locked runs do under the registry's lock, then publishes whatever has changed.
// It is the only way to take the lock, so nobody sees half of a change and none
// is forgotten. With nothing to publish it costs a few comparisons.
//
// A function whose name ends in Locked must be called from do, and calls no
// user code.
func (r *Registry) locked(do func(now counted.Moment)) {
	r.mu.Lock()         //nolint:forbidigo // the one place
	defer r.mu.Unlock() //nolint:forbidigo // the one place
	_, due := r.schedule.queue.First()
	if frozen := r.clock.Read(time.Now(), due); frozen >= time.Second {
		r.log.Add(slog.LevelInfo, "health: the process did not run, and that time counts against no check", nil, "frozen_for", frozen.Round(time.Millisecond))
	}
	do(r.clock.Now())
	now := r.clock.Now() // do may have paused it
	r.endStartupLocked(now)
	moved := r.publishVerdictLocked()
	r.writeLogLocked()
	r.feedWatchersLocked(moved, now)
	r.armLocked(now)
}

// Register adds checks, before or after Start. It adds all of them or none, and
// its error lists every problem found in the checks and their variables. After
// Close it returns [ErrClosed].
func (r *Registry) Register(checks ...Check) error {
	for {
		overtaken, err := r.register(checks, r.env.Load())
		if overtaken {
			continue
		}
		if err != nil && !r.IsClosed() { // a service that drops the error would be ready without its checks
			r.log.Add(slog.LevelError, "health checks are not registered: they or their variables cannot be applied", err)
		}
		return err
	}
}

// register does nothing if Override has replaced env while the checks were being
// validated, which runs user code.
func (r *Registry) register(checks []Check, env *vars.Set) (overtaken bool, err error) {
	entries, problems := make([]*entry, len(checks)), make([][]error, len(checks))
	for i, c := range checks {
		entries[i], problems[i] = newEntry(r, c, env)
	}

	var newFlags []string
	r.locked(func(now counted.Moment) {
		if overtaken = r.env.Load() != env; overtaken || r.phase.closed {
			err = ErrClosed
			return
		}
		var claimed []*entry
		for i, e := range entries {
			if !validate.Name(e.Name) {
				continue // already reported
			}
			first, clash := r.claims.Claim(e.Name, e.Flag)
			if clash != nil {
				problems[i] = append(problems[i], clash)
			} else if claimed = append(claimed, e); first && r.phase.begun {
				newFlags = append(newFlags, e.Flag)
			}
		}
		if env.Err == nil && !slices.ContainsFunc(problems, func(errs []error) bool { return len(errs) > 0 }) {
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
	r.log.Reserve(logRoomPerCheck * (len(r.checks) + len(entries)))
	for _, e := range entries {
		r.registered++
		e.serial, e.since = r.registered, now.Wall
		r.checks[e.Name] = e
		r.recountLocked(e)
		r.watch.note(e)
		if e.source != nil {
			e.source.subscribe(e)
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
		if found = e != nil; !found {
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
		r.sorted = slices.SortedFunc(maps.Values(r.checks), func(a, b *entry) int { return strings.Compare(a.Name, b.Name) })
	}
	return r.sorted
}

// Logger returns the logger that the registry writes to, for packages that have
// something to say beside it.
func (r *Registry) Logger() *slog.Logger { return cmp.Or(r.log.Logger, slog.Default()) }
