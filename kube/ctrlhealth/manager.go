// Package ctrlhealth gives a controller-runtime manager probes that notice when
// it does nothing. Call [NewManager] in place of ctrl.NewManager, and wrap each
// reconciler in [Track]. The registry gets these checks:
//
//	manager    Liveness   the manager has not ended, unless it was told to
//	reconcile  Liveness   no reconcile is stuck
//	watches    Liveness   no informer's watch has stalled
//	caches     Readiness  every informer has synced, and is allowed to watch
//	leader     Readiness  somebody leads; only with leader election on a Lease
//
// They take no permission beyond those that the manager needs itself.
package ctrlhealth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/health/health"
)

// Config holds the limits of a [Manager]. The zero value works.
type Config struct {
	// MaxReconcile is how long one reconcile may take, and how long the manager
	// may take to stop after an error. Zero means 5m.
	MaxReconcile time.Duration

	// MaxLag is how long an informer may stand still behind a server that answers.
	// Zero means 3m.
	MaxLag time.Duration

	// LeaseMargin is how long the lease may be without a leader. Zero means 30s.
	LeaseMargin time.Duration
}

// A Manager is a controller-runtime manager whose probes a registry answers.
type Manager struct {
	manager.Manager

	reg        *health.Registry
	probes     probeServer
	caches     *caches
	life, work *health.Heartbeat
	started    atomic.Bool
	ended      chan struct{} // closed when Start returns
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
	for _, limit := range []time.Duration{cfg.MaxReconcile, cfg.MaxLag, cfg.LeaseMargin} {
		if limit < 0 || limit > time.Nanosecond && limit < time.Millisecond {
			return nil, fmt.Errorf("ctrlhealth: no limit may be negative or under a millisecond; write one as 30 * time.Second: %+v", cfg)
		}
	}
	limit := cmp.Or(cfg.MaxReconcile, 5*time.Minute)
	m := &Manager{
		reg: reg, probes: newProbeServer(reg, opts), caches: &caches{maxLag: cfg.MaxLag},
		life: health.NewHeartbeat(limit), work: health.NewHeartbeat(limit), ended: make(chan struct{}),
	}
	m.life.Standby()
	m.work.Standby()

	opts.HealthProbeBindAddress = "0" // the manager's own server would end with it
	opts.Cache.NewInformer = m.caches.recording(opts.Cache.NewInformer)
	var err error
	if m.Manager, err = manager.New(restConfig, opts); err != nil {
		return nil, err
	}
	leader, err := leaderChecks(restConfig, opts, cfg.LeaseMargin)
	if err != nil {
		return nil, fmt.Errorf("ctrlhealth: %w", err)
	}
	if err := m.Add(sentinel{m}); err != nil {
		return nil, err
	}
	if err := reg.Register(append(leader,
		health.Check{Name: "manager", Checker: m.life, Probes: health.Liveness},
		health.Check{Name: "reconcile", Checker: m.work, Probes: health.Liveness},
		health.Check{Name: "watches", Checker: health.CheckerFunc(m.caches.current), Probes: health.Liveness, Interval: 15 * time.Second},
		health.Check{Name: "caches", Checker: health.CheckerFunc(m.caches.usable), Interval: time.Second},
	)...); err != nil {
		return nil, err
	}
	return m, nil
}

// Start starts the registry and its probes, and then runs the manager.
//
// The end of ctx is a planned stop: the registry drains, and stays live. If the
// manager ends in any other way, liveness fails for good. Either way the probes
// go on answering until the registry is closed, which is left to the caller.
func (m *Manager) Start(ctx context.Context) error {
	if m.started.Swap(true) {
		return errors.New("ctrlhealth: the manager has been started already")
	}
	defer close(m.ended)
	m.reg.Start()
	defer context.AfterFunc(ctx, m.reg.Drain)()

	err := m.probes.start()
	if err == nil {
		err = m.Manager.Start(ctx)
	}
	if ctx.Err() != nil {
		m.reg.Drain()
	} else {
		m.life.Abort(err)
	}
	return err
}

// AddHealthzCheck registers check on Liveness, as "healthz.NAME".
func (m *Manager) AddHealthzCheck(name string, check healthz.Checker) error {
	return m.register("healthz."+name, health.Liveness, check)
}

// AddReadyzCheck registers check on Readiness, as "readyz.NAME".
func (m *Manager) AddReadyzCheck(name string, check healthz.Checker) error {
	return m.register("readyz."+name, health.Readiness, check)
}

func (m *Manager) register(name string, probe health.Probe, check healthz.Checker) error {
	if check == nil {
		return fmt.Errorf("ctrlhealth: the check %q is nil", name)
	}
	return m.reg.Register(health.Check{Name: name, Probes: probe, Checker: health.CheckerFunc(func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "/", http.NoBody)
		if err != nil {
			return err
		}
		return check(req)
	})})
}

// A sentinel is run by the manager on every replica, from when the first caches
// have synced until it begins to stop.
type sentinel struct{ m *Manager }

func (sentinel) NeedLeaderElection() bool { return false }

func (s sentinel) Start(ctx context.Context) error {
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
func Track[Request comparable](m *Manager, name string, r reconcile.TypedReconciler[Request]) reconcile.TypedReconciler[Request] {
	return reconcile.TypedFunc[Request](func(ctx context.Context, req Request) (reconcile.Result, error) {
		defer m.work.TrackNamed(fmt.Sprintf("%s %v", name, req))()
		return r.Reconcile(ctx, req)
	})
}
