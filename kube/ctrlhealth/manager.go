// Package ctrlhealth gives a controller-runtime manager probes that notice when
// it does nothing. Call [NewManager] in place of ctrl.NewManager, and wrap each
// reconciler in [Track]. The registry gets these checks:
//
//	manager    Liveness   the manager has not ended, unless it was told to
//	reconcile  Liveness   no reconcile is stuck
//	watches    Liveness   no informer's watch has stalled
//	caches     Readiness  every informer has synced, and can get its objects
//	leader     Readiness  somebody leads; only with leader election on a Lease
//
// In a manager that serves webhooks, the last two hold nothing back: they fail only at their
// own URLs, and in the metrics. The checks take no permission beyond those that the manager needs itself.
package ctrlhealth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/kube/internal/watchdog"
)

// Config holds the limits of a [Manager]. The zero value works.
type Config struct {
	// MaxReconcile is how long one reconcile may take, and how long the manager
	// may take to stop after an error. Zero means 5m.
	MaxReconcile time.Duration

	// MaxLag is how long an informer may stand still behind a server that answers.
	// Zero means 3m.
	MaxLag time.Duration

	// LeaseMargin is how long the lease may be without a leader. Zero means 30s, or
	// more for an election that is slow.
	LeaseMargin time.Duration
}

// A Manager is a controller-runtime manager whose probes a registry answers.
type Manager struct {
	manager.Manager

	reg    *health.Registry
	probes *probeServer
	caches *caches
	life   *health.Heartbeat // It is the checker "manager".
	work   *health.Heartbeat // It tracks the reconciles.

	readiness []health.Check // These are our own checks for Readiness.
	webhooks  sync.Once      // It takes them off Readiness.

	started   atomic.Bool
	runnables atomic.Pointer[context.Context] // It is the sentinel's context, which is among the first to end.
	ended     chan struct{}                   // It is closed when Start returns.
}

// NewManager creates a manager as ctrl.NewManager does, and registers its checks.
//
// If opts has a HealthProbeBindAddress, [Manager.Start] serves the routes of
// [health.Registry.Mount] there, and the manager's own two paths, by default
// /healthz and /readyz. Without one, serve the registry yourself.
func NewManager(reg *health.Registry, restConfig *rest.Config, opts manager.Options, cfg Config) (*Manager, error) {
	if reg == nil {
		return nil, errors.New("ctrlhealth: NewManager needs a registry")
	}
	err := errors.Join(
		checkkit.ValidateWait("MaxReconcile", cfg.MaxReconcile),
		checkkit.ValidateWait("MaxLag", cfg.MaxLag),
		checkkit.ValidateWait("LeaseMargin", cfg.LeaseMargin),
	)
	if err != nil {
		return nil, fmt.Errorf("ctrlhealth: %w", err)
	}
	limit := cmp.Or(cfg.MaxReconcile, 5*time.Minute)
	m := &Manager{
		reg:    reg,
		probes: newProbeServer(reg, opts),
		caches: &caches{maxLag: cfg.MaxLag},
		life:   health.NewHeartbeat(limit),
		work:   health.NewHeartbeat(limit),
		ended:  make(chan struct{}),
	}
	m.life.Standby()
	m.work.Standby()

	opts.HealthProbeBindAddress = "0" // The manager's own server would end with it.
	opts.Cache.NewInformer = m.caches.recording(opts.Cache.NewInformer)
	m.Manager, err = manager.New(restConfig, opts)
	if err != nil {
		return nil, err
	}
	leader, err := leaderChecks(restConfig, opts, cfg.LeaseMargin)
	if err != nil {
		return nil, fmt.Errorf("ctrlhealth: %w", err)
	}
	if err := m.Add(sentinel{m}); err != nil {
		return nil, err
	}
	if err := m.registerOwnChecks(leader); err != nil {
		return nil, err
	}
	return m, nil
}

// registerOwnChecks registers the checks that the package comment lists. leader may be empty.
func (m *Manager) registerOwnChecks(leader []health.Check) error {
	m.readiness = slices.Concat(leader, []health.Check{
		{Name: "caches", Checker: inTime(m.caches.usable), Interval: time.Second},
	})
	liveness := []health.Check{
		{Name: "manager", Checker: m.life, Probes: health.Liveness},
		{Name: "reconcile", Checker: m.caches.excusing(m.work), Probes: health.Liveness},
		{
			Name:          "watches",
			Checker:       inTime(m.caches.current),
			Probes:        health.Liveness,
			Interval:      time.Second,
			RetryInterval: time.Second,
		},
	}
	return m.reg.Register(slices.Concat(m.readiness, liveness)...)
}

// inTime makes a checker whose attempts never time out, since that would count as a failure.
func inTime(check func(context.Context) error) health.CheckerFunc {
	attempts := new(watchdog.Attempts)
	return func(ctx context.Context) error { return attempts.Run(ctx, check) }
}

// Start starts the registry and its probes, and then runs the manager.
//
// The end of ctx is a planned stop: the registry drains, and stays live for the five minutes
// of [health.Registry.Drain]. If the manager ends in any other way, liveness fails for good,
// even if ctx ends while it stops. Either way the probes go on answering until the registry
// is closed, which is left to the caller.
func (m *Manager) Start(ctx context.Context) error {
	if m.started.Swap(true) {
		return errors.New("ctrlhealth: the manager has been started already")
	}
	defer close(m.ended)
	m.reg.Start()

	// The manager hears of the end of ctx only from us. So if it is stopping by then, it has
	// failed, and ctx has ended because a runnable has reacted to that.
	running, stopManager := context.WithCancel(context.WithoutCancel(ctx))
	defer stopManager()
	var planned atomic.Bool
	stopWatching := context.AfterFunc(ctx, func() {
		if !m.isStopping() {
			m.reg.Drain()
			planned.Store(true)
		}
		stopManager()
	})
	defer stopWatching()

	err := m.probes.start()
	if err == nil {
		err = m.Manager.Start(running)
	}
	if !planned.Load() {
		m.life.Abort(err)
	}
	return err
}

// isStopping reports whether the manager has begun to stop its runnables.
func (m *Manager) isStopping() bool {
	runnables := m.runnables.Load()
	return runnables != nil && (*runnables).Err() != nil
}

// GetWebhookServer returns the manager's. From then on readiness decides whether webhooks get
// traffic, and they need no leader and no cache. A cache may even need them.
func (m *Manager) GetWebhookServer() webhook.Server {
	m.servesWebhooks()
	return m.Manager.GetWebhookServer()
}

// Add adds a runnable to the manager. A webhook server has the effect of GetWebhookServer.
func (m *Manager) Add(r manager.Runnable) error {
	if _, isWebhookServer := r.(webhook.Server); isWebhookServer {
		m.servesWebhooks()
	}
	return m.Manager.Add(r)
}

// servesWebhooks keeps our own checks from holding readiness back.
func (m *Manager) servesWebhooks() {
	m.webhooks.Do(func() {
		for _, check := range m.readiness {
			check.GroupOnly = true
			if m.reg.Unregister(check.Name) {
				_ = m.reg.Register(check) // It was accepted before, so this fails only after Close.
			}
		}
	})
}

// AddHealthzCheck registers check on Liveness, as "healthz.NAME". The manager's own paths
// know it by its plain name too.
func (m *Manager) AddHealthzCheck(name string, check healthz.Checker) error {
	return m.register(&m.probes.live, name, check)
}

// AddReadyzCheck is like AddHealthzCheck, for Readiness and "readyz.NAME".
func (m *Manager) AddReadyzCheck(name string, check healthz.Checker) error {
	return m.register(&m.probes.ready, name, check)
}

func (m *Manager) register(at *endpoint, name string, check healthz.Checker) error {
	if check == nil {
		return fmt.Errorf("ctrlhealth: the check %q is nil", name)
	}
	checker := health.CheckerFunc(func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "/", http.NoBody)
		if err != nil {
			return err
		}
		return check(req)
	})
	name = at.checkName(name)
	m.reg.Unregister(name) // As with the plain manager, the last check of a name wins.
	return m.reg.Register(health.Check{Name: name, Probes: at.probe, Checker: checker})
}

// A sentinel is run by the manager on every replica, from when the first caches
// have synced until it begins to stop.
type sentinel struct{ m *Manager }

func (sentinel) NeedLeaderElection() bool { return false }

func (s sentinel) Start(ctx context.Context) error {
	s.m.runnables.Store(&ctx)
	s.m.caches.running.Store(true)
	<-ctx.Done()
	s.m.caches.running.Store(false)
	done := s.m.life.TrackNamed("stopping the manager")
	go func() {
		<-s.m.ended
		done()
	}()
	return nil
}

// Track wraps a reconciler, so that a call that outlasts MaxReconcile fails
// liveness. The error gives name, which is the controller's, and the request.
// With a manager that is not from NewManager, as in a test, it logs that, and returns r.
func Track[Request comparable](
	mgr manager.Manager, name string, r reconcile.TypedReconciler[Request],
) reconcile.TypedReconciler[Request] {
	m, ours := mgr.(*Manager)
	if !ours {
		mgr.GetLogger().Info(
			"ctrlhealth: the manager is not from ctrlhealth.NewManager, so a stuck reconcile will not be noticed",
			"controller", name)
		return r
	}
	return reconcile.TypedFunc[Request](func(ctx context.Context, req Request) (reconcile.Result, error) {
		done := m.work.TrackNamed(fmt.Sprintf("%s %v", name, req))
		defer done()
		return r.Reconcile(ctx, req)
	})
}
