package health

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/safetext"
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
	// may.
	ShowErrors func(*http.Request) bool

	// Hook is called round each attempt, for tracing. Nil means none.
	Hook Hook
}

// A Registry runs checks and answers probes. Create one with [New].
//
// Its methods are safe for concurrent use, also from a checker or a log
// handler: it runs none of your code under a lock.
type Registry struct {
	published atomic.Uint32 // a verdict

	env        atomic.Pointer[environment] // replaced under the lock
	tracer     tracer
	showErrors func(*http.Request) bool
	log        logqueue.Queue

	mu         sync.Mutex // guards the rest, and every entry; see locked
	checks     map[string]*entry
	byEnvKey   map[string]*entry
	flags      map[string]int // how many checks have each
	sorted     []*entry       // checks in name order; nil when out of date
	registered uint64         // checks so far
	phase      phase
	clock      clock
	schedule   schedule
	holding    tally
	groups     groups
	loops      loops
	unlogged   []statusRecord // since the lock was taken
	watch      audience
	moved      chan struct{} // closed when the verdict changes; nil if nobody waits
}

// New returns an empty registry, which is not ready until [Registry.Start].
func New(cfg Config) *Registry {
	r := &Registry{
		showErrors: cfg.ShowErrors,
		log:        logqueue.Queue{Logger: cfg.Logger},
		clock:      clock{epoch: time.Now()},
		checks:     map[string]*entry{},
		byEnvKey:   map[string]*entry{},
		flags:      map[string]int{},
		groups:     groups{byName: map[string]*Group{}, byCheck: map[string][]*Group{}},
		loops:      loops{},
		watch:      audience{watchers: map[*watcher]struct{}{}},
	}
	r.tracer.hook, r.tracer.log = cfg.Hook, &r.log
	r.env.Store(newEnvironment(cfg.EnvPrefix, cfg.Env))
	r.published.Store(uint32(Liveness))
	return r
}

// Logger returns the logger that the registry writes to, for packages that have
// something to say beside it.
func (r *Registry) Logger() *slog.Logger { return cmp.Or(r.log.Logger, slog.Default()) }

// Register adds checks, before or after Start. It adds all of them or none, and
// its error lists every problem found in the checks and their variables. After
// Close it returns [ErrClosed].
func (r *Registry) Register(checks ...Check) error {
	for {
		if overtaken, err := r.register(checks, r.env.Load()); !overtaken {
			return err
		}
	}
}

// register does nothing if Override has replaced env while the checks were being
// validated, which runs user code.
func (r *Registry) register(checks []Check, env *environment) (overtaken bool, _ error) {
	entries := make([]*entry, len(checks))
	problems := make([][]error, len(checks))
	for i, c := range checks {
		inForce, unreadable := env.apply(c)
		entries[i] = newEntry(r, inForce)
		problems[i] = append(c.problems(inForce.Mode), unreadable...)
	}

	ok, closed := env.err == nil, false
	r.locked(func(now moment) {
		if closed, overtaken = r.phase.closed, r.env.Load() != env; closed || overtaken {
			return
		}
		for i, e := range entries {
			if err := r.reserveLocked(e); err != nil {
				problems[i] = append(problems[i], err)
			}
			ok = ok && len(problems[i]) == 0
		}
		if ok {
			r.admitLocked(entries, now)
			return
		}
		for _, e := range entries {
			r.releaseLocked(e)
		}
	})
	if closed {
		return false, ErrClosed
	}
	if ok || overtaken {
		return overtaken, nil
	}

	all := new(multierror.Error)
	if env.err != nil {
		all.Errors = append(all.Errors, env.err)
	}
	for i, errs := range problems {
		for _, err := range errs {
			all.Errors = append(all.Errors, fmt.Errorf("check %s: %w", safetext.Quote(checks[i].Name), err))
		}
	}
	return false, all
}

// admitLocked puts entries whose names are reserved into service.
func (r *Registry) admitLocked(entries []*entry, now moment) {
	r.sorted = nil
	r.log.Reserve(logRoomPerCheck * (len(r.checks) + len(entries)))
	var newFlags []string
	for _, e := range entries {
		r.registered++
		e.serial, e.standing.since = r.registered, now.Time
		r.checks[e.Name] = e
		r.recountLocked(e)
		r.watch.note(e)
		r.connectLocked(e, now)
		e.warnOfUnits(&r.log)
		if e.Flag != "" {
			if r.flags[e.Flag]++; r.flags[e.Flag] == 1 {
				newFlags = append(newFlags, e.Flag)
			}
		}
	}
	if r.phase.begun {
		r.beginLocked(entries, newFlags, now)
	}
}

// Unregister removes a check and cancels its running attempt. It reports
// whether there was a check of that name.
func (r *Registry) Unregister(name string) (found bool) {
	r.locked(func(now moment) {
		e := r.checks[name]
		if found = e != nil; !found {
			return
		}
		r.retireLocked(e, now)
		r.loops.each(e, func(h *Heartbeat) { h.unsubscribe(&e.link) })
		delete(r.loops, e)
		if r.flags[e.Flag]--; r.flags[e.Flag] <= 0 {
			delete(r.flags, e.Flag)
		}
		r.releaseLocked(e)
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
		r.sorted = make([]*entry, 0, len(r.checks))
		for _, e := range r.checks {
			r.sorted = append(r.sorted, e)
		}
		slices.SortFunc(r.sorted, func(a, b *entry) int { return strings.Compare(a.Name, b.Name) })
	}
	return r.sorted
}
