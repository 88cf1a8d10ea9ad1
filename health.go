package health

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/logqueue"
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
	published atomic.Uint32 // It holds a verdict.
	peers     atomic.Pointer[Peers]

	env         atomic.Pointer[vars.Set] // It is replaced only under the lock.
	tracer      tracer
	showErrors  func(*http.Request) bool
	showHistory func(*http.Request) bool
	log         logqueue.Queue
	lifetime    context.Context // It ends at Close.
	end         context.CancelFunc

	mu         sync.Mutex // It guards the fields below, and every entry. See locked.
	checks     map[string]*entry
	sorted     []*entry // These are the checks in name order, or nil when out of date.
	claims     vars.Claims
	registered uint64 // This many checks have ever been registered.
	phase      phase
	hints      hints
	clock      counted.Clock
	schedule   schedule
	holding    tally
	groups     groups
	unlogged   []pendingNote // These have been made since the lock was taken.
	watch      watchList
	moved      signal // It fires when a verdict or a group has changed.
	progress   signal // It fires when an attempt has ended, or a check has stopped running.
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
		watch:       watchList{watchers: map[*watcher]struct{}{}},
	}
	r.tracer.hook = cfg.Hook
	r.tracer.log = &r.log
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
		r.log.Add(slog.LevelInfo, "health: the process did not run, and that time counts against no check", nil,
			"frozen_for", frozen.Round(time.Millisecond))
	}
	do(r.clock.Now())
	now := r.clock.Now() // The call of do may have paused the clock.
	r.endStartupLocked(now)
	moved := r.publishVerdictLocked()
	r.writeLogLocked()
	r.feedWatchersLocked(moved, now)
	r.armLocked(now)
}

// Logger returns the logger that the registry writes to, for packages that have
// something to say beside it.
func (r *Registry) Logger() *slog.Logger { return cmp.Or(r.log.Logger, slog.Default()) }
