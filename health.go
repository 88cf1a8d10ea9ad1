package health

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health/internal/safetext"
)

// Config configures a [Registry]. The zero value works.
type Config struct {
	// Logger gets one record for each change of a check's status, and none for
	// a probe or an attempt. Nil means slog.Default().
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
}

// A Registry runs checks and answers probes. Create one with [New].
//
// Its methods are safe for concurrent use, also from a checker or a log
// handler: it runs none of your code under a lock.
type Registry struct {
	verdict atomic.Uint32 // the probes that pass, as a Probe; written by unlock

	env        environment
	showErrors func(*http.Request) bool
	log        logQueue

	mu       sync.Mutex // guards the rest, and every entry
	checks   map[string]*entry
	byEnvKey map[string]*entry
	sorted   []*entry // checks in name order; nil when out of date
	phase    phase
	pausedAt time.Time // zero unless paused
	schedule schedule
	holding  tally
	watchers map[*watcher]struct{}
	changed  chan struct{} // closed when the verdict or phase changes; nil if nobody waits
	shown    phase         // the phase at the last unlock
}

// A phase records which steps of the life cycle have been taken.
type phase struct{ begun, draining, closed bool }

// New returns an empty registry, which is not ready until [Registry.Start].
func New(cfg Config) *Registry {
	r := &Registry{
		env:        newEnvironment(cfg.EnvPrefix, cfg.Env),
		showErrors: cfg.ShowErrors,
		log:        logQueue{logger: cfg.Logger},
		schedule:   schedule{epoch: time.Now()},
		checks:     map[string]*entry{},
		byEnvKey:   map[string]*entry{},
		watchers:   map[*watcher]struct{}{},
	}
	r.verdict.Store(uint32(Liveness))
	return r
}

// Register adds checks, before or after Start. It adds all of them or none, and
// its error lists every problem found in the checks and their variables. After
// Close it returns [ErrClosed].
func (r *Registry) Register(checks ...Check) error {
	entries := make([]*entry, len(checks))
	problems := make([][]error, len(checks))
	for i, c := range checks {
		inForce, heldByFlag, unreadable := r.env.apply(c)
		entries[i] = newEntry(r, inForce.withDefaults(), heldByFlag)
		problems[i] = append(c.problems(), unreadable...)
	}

	r.mu.Lock()
	if r.phase.closed {
		r.unlock()
		return ErrClosed
	}
	ok := r.env.err == nil
	for i, e := range entries {
		if err := r.reserve(e); err != nil {
			problems[i] = append(problems[i], err)
		}
		ok = ok && len(problems[i]) == 0
	}
	if ok {
		r.admit(entries)
		r.unlock()
		return nil
	}
	for _, e := range entries {
		r.release(e)
	}
	r.unlock()

	all := new(multierror.Error)
	if r.env.err != nil {
		all.Errors = append(all.Errors, r.env.err)
	}
	for i, errs := range problems {
		for _, err := range errs {
			all.Errors = append(all.Errors, fmt.Errorf("check %s: %w", safetext.Quote(checks[i].Name), err))
		}
	}
	return all
}

// admit puts entries whose names are reserved into service.
func (r *Registry) admit(entries []*entry) {
	now := time.Now()
	r.sorted = nil
	for _, e := range entries {
		e.since = now
		r.checks[e.Name] = e
		r.recount(e)
		r.announce(e, true)
		if e.source != nil {
			e.source.subscribe(e)
		}
	}
	r.log.makeRoom(len(r.checks))
	if r.phase.begun {
		r.begin(entries, now)
	}
}

// Unregister removes a check and cancels its running attempt. It reports
// whether there was a check of that name.
func (r *Registry) Unregister(name string) bool {
	r.mu.Lock()
	defer r.unlock()
	e := r.checks[name]
	if e == nil {
		return false
	}
	e.retire()
	delete(r.checks, name)
	r.release(e)
	r.sorted = nil
	r.holding.add(e.holds, -1)
	r.announceRemoval(name)
	return true
}

// Start begins running the checks, and returns without waiting for them. It
// does nothing a second time, or after Close.
func (r *Registry) Start() {
	r.mu.Lock()
	if r.phase.begun || r.phase.closed {
		r.unlock()
		return
	}
	r.phase.begun = true
	entries := r.inOrder()
	r.begin(entries, time.Now())
	r.unlock()
	r.env.warnOfStrays(entries, &r.log)
}

func (r *Registry) begin(entries []*entry, now time.Time) {
	for _, e := range entries {
		e.waitingSince = now
		for _, name := range r.env.names(e) {
			if value := r.env.inForce(e, name); value != "" {
				r.log.note(slog.LevelInfo, "health variable in force", nil, "check", e.Name, "variable", name, "value", value)
			}
		}
	}
	runNow(entries, now)
}

// Drain turns readiness off before it returns, for good. Liveness passes from
// then on, so that a replica is not restarted while it finishes its work.
func (r *Registry) Drain() {
	r.mu.Lock()
	defer r.unlock()
	if !r.phase.draining && !r.phase.closed {
		r.phase.draining = true
		r.log.note(slog.LevelInfo, "health draining: readiness is off for good", nil)
	}
}

// Close turns readiness off, cancels running attempts and ends every Watch. It
// does not wait for a checker, and waits at most 250ms for the log to be
// written. It may be called more than once.
func (r *Registry) Close() {
	r.mu.Lock()

	if !r.phase.closed {
		r.phase.closed = true
		for _, e := range r.checks {
			e.retire()
		}
	}
	r.unlock()
	r.log.flush()
}

// inOrder returns the checks in name order. Sorting waits until somebody reads,
// so that registering one check at a time stays linear. The slice is never
// written again.
func (r *Registry) inOrder() []*entry {
	if r.sorted == nil {
		r.sorted = make([]*entry, 0, len(r.checks))
		for _, e := range r.checks {
			r.sorted = append(r.sorted, e)
		}
		slices.SortFunc(r.sorted, func(a, b *entry) int { return strings.Compare(a.Name, b.Name) })
	}
	return r.sorted
}
