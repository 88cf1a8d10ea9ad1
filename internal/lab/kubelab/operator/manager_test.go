//go:build unix

package operator_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kube/ctrlhealth"
)

// options are for a manager with an election, that caches the ConfigMaps with app=shop.
func (s scene) options() ctrl.Options {
	opts := ctrl.Options{
		HealthProbeBindAddress: lab.Addr(s),
		LeaderElection:         true, LeaderElectionNamespace: s.ns, LeaderElectionID: "operator",
		Cache: cache.Options{
			DefaultNamespaces:    map[string]cache.Config{s.ns: {}},
			DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"app": "shop"}),
		},
	}
	opts.Metrics.BindAddress, opts.Controller.SkipNameValidation = "0", new(true)
	opts.Scheme = runtime.NewScheme() // a manager may write to it, so the scenes cannot share one
	require.NoError(s, corev1.AddToScheme(opts.Scheme))
	return opts
}

// An operator is a manager in a process that lingers. Its reconciler hangs on
// the ConfigMap "stuck".
type operator struct {
	replica
	mgr        *ctrlhealth.Manager
	url        string
	reconciled atomic.Int32
	stop       func()
	wait       func() error
}

func (o *operator) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	if o.reconciled.Add(1); req.Name == "stuck" {
		<-ctx.Done()
	}
	return reconcile.Result{}, nil
}

var short = ctrlhealth.Config{MaxReconcile: limit, MaxLag: limit}

func (s scene) operator(cfg *rest.Config, opts ctrl.Options, limits ctrlhealth.Config, setup ...func(ctrl.Manager) error) *operator {
	o := &operator{replica: s.replica(), url: "http://" + opts.HealthProbeBindAddress}
	var err error
	o.mgr, err = ctrlhealth.NewManager(o.Registry, cfg, opts, limits)
	require.NoError(s, err)
	require.NoError(s, ctrl.NewControllerManagedBy(o.mgr).For(&corev1.ConfigMap{}).Complete(ctrlhealth.Track(o.mgr, "configmap", o)))
	for _, do := range setup {
		require.NoError(s, do(o.mgr))
	}
	o.stop, o.wait = s.background(o.mgr.Start)
	return o
}

// answers waits until the probes give these statuses.
func (o *operator) answers(live, ready int) {
	o.s.Helper()
	lab.Await(o.s, "the probes answer", func() bool { return lab.Answers(o.url+"/healthz", live)() && lab.Answers(o.url+"/readyz", ready)() })
}

// works waits until the operator reconciles, and is healthy.
func (o *operator) works() {
	o.s.Helper()
	o.s.put("web", "shop")
	lab.Await(o.s, "a reconcile", func() bool { return o.reconciled.Load() > 0 })
	o.answers(200, 200)
}

var managerScenes = map[string]func(scene){
	"the manual's operator": func(s scene) {
		cfg, opts := s.user("cache", "election"), s.options()
		o := &operator{replica: replica{s: s}, url: "http://" + opts.HealthProbeBindAddress}
		stop, wait := s.background(func(ctx context.Context) error { return runOperator(ctx, cfg, opts, o) })
		o.works()
		for _, path := range []string{"/livez", "/startupz", "/livez/watches", "/readyz/leader"} {
			lab.Await(s, path, lab.Answers(o.url+path, 200))
		}
		stop()
		require.NoError(s, wait())
		lab.Await(s, "the port is closed with the registry", lab.Answers(o.url+"/healthz", 0))
	},

	"a standby is live and ready, and a planned stop is live": func(s scene) {
		opts := s.options()
		opts.LeaderElectionReleaseOnCancel = true
		leader := s.operator(s.user("cache", "election"), opts, short)
		leader.works()
		standby := s.operator(s.user("cache", "election"), s.options(), short)
		standby.answers(200, 200)
		s.put("foreign", "other")
		standby.stays(true, true)
		leader.await("watches", health.Pass, "")
		require.Zero(s, standby.reconciled.Load())

		leader.stop()
		require.NoError(s, leader.wait())
		leader.answers(200, 503)
		leader.stays(true, false)
		leader.await("manager", health.Pass, "")
		standby.works()
	},

	"an operator's watch stalls while its lease renews": func(s scene) {
		opts := s.options()
		opts.LeaderElectionConfig = s.user("election")
		cfg, proxy := s.stallable(s.user("cache"))
		o := s.operator(cfg, opts, short)
		o.works()
		proxy.Sever()
		s.put("new", "shop")
		o.await("watches", health.Fail, `ConfigMap: the watch has stalled: the informer has missed the arrival of "`+s.ns+`/new"`)
		o.await("leader", health.Pass, "")
		o.answers(503, 503)
	},

	"an operator has no permission for leases": func(s scene) {
		cfg := s.user("cache")
		o := s.operator(cfg, s.options(), short)
		o.awaitLog(`cannot get resource \"leases\"`)
		o.stays(true, false)
		s.server.Grant(s, cfg, s.ns, rules(s.T, "election")...)
		o.works()
	},

	"an operator has no permission for the watched kind": func(s scene) {
		cfg := s.user("election")
		o := s.operator(cfg, s.options(), short)
		o.awaitLog(`ConfigMap: the informer has not synced: configmaps is forbidden`)
		o.stays(true, false)
		revoke := s.server.Grant(s, cfg, s.ns, rules(s.T, "cache")...)
		o.works()
		revoke()
		o.await("caches", health.Fail, "ConfigMap: the API server refuses the watch")
		o.stays(true, false)
		s.server.Grant(s, cfg, s.ns, rules(s.T, "cache")...)
		o.answers(200, 200)
	},

	"probes answer while the manager waits for its caches": func(s scene) {
		cfg := s.user("election")
		o := s.operator(cfg, s.options(), short, func(mgr ctrl.Manager) error {
			return mgr.GetFieldIndexer().IndexField(s.Context(), &corev1.ConfigMap{}, "none", func(client.Object) []string { return nil })
		})
		o.awaitLog(`ConfigMap: the informer has not synced: configmaps is forbidden`)
		o.answers(200, 503)
		s.server.Grant(s, cfg, s.ns, rules(s.T, "cache")...)
		o.works()
	},

	"a stuck reconcile is named": func(s scene) {
		o := s.operator(s.user("cache", "election"), s.options(), short)
		o.works()
		o.stays(true, true)
		s.put("stuck", "shop")
		o.await("reconcile", health.Fail, `the work on "configmap `+s.ns+`/stuck" has not ended`)
		o.answers(503, 503)
	},

	"a manager that has lost its lease is not live": func(s scene) {
		o := s.operator(s.user("cache", "election"), s.options(), ctrlhealth.Config{})
		o.works()
		s.steal()
		require.ErrorContains(s, o.wait(), "leader election lost")
		require.False(s, o.IsLive())
		o.awaitLog("leader election lost")
		o.stop() // too late to be planned
		o.answers(503, 503)
		o.stays(false, false)
	},

	"a manager has failed, and a runnable then cancels its context": func(s scene) {
		cancels := make(chan func(), 1)
		o := s.operator(s.user("cache", "election"), s.options(), ctrlhealth.Config{}, func(mgr ctrl.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
				cancel := <-cancels
				<-ctx.Done()
				cancel()
				return nil
			}))
		})
		cancels <- o.stop
		o.works()
		require.NoError(s, o.mgr.Add(manager.RunnableFunc(func(context.Context) error { return errors.New("broken") })))
		require.ErrorContains(s, o.wait(), "broken")
		o.stays(false, false)
	},

	"a manager that hangs while it stops is not live": func(s scene) {
		opts := s.options()
		opts.GracefulShutdownTimeout = new(time.Duration(-1))
		o := s.operator(s.user("cache", "election"), opts, short, func(mgr ctrl.Manager) error {
			return mgr.Add(manager.RunnableFunc(func(context.Context) error { <-s.Context().Done(); return nil }))
		})
		o.works()
		require.NoError(s, o.mgr.Add(manager.RunnableFunc(func(context.Context) error { return errors.New("broken") })))
		o.await("manager", health.Fail, "stopping the manager")
		o.answers(503, 503)
	},

	"a manager's own checks and paths go on working": func(s scene) {
		opts := s.options()
		opts.LeaderElection, opts.LivenessEndpointName, opts.ReadinessEndpointName = false, "/alive", "/ready"
		o := s.operator(s.user("cache"), opts, short, func(mgr ctrl.Manager) error {
			return errors.Join(
				mgr.AddHealthzCheck("ping", healthz.Ping),
				mgr.AddReadyzCheck("ping", func(req *http.Request) error { return errors.Join(req.Context().Err(), errors.New("not yet")) }),
			)
		})
		o.await("healthz.ping", health.Pass, "")
		o.await("readyz.ping", health.Fail, "not yet")
		lab.Await(s, "live", lab.Answers(o.url+"/alive", 200))
		lab.Await(s, "unready", lab.Answers(o.url+"/ready", 503))
		o.Unregister("readyz.ping")
		lab.Await(s, "ready", lab.Answers(o.url+"/ready", 200))
	},

	"many informers are asked about in turn": manyInformers,

	"a removed informer is no fault": func(s scene) {
		o := s.operator(s.user("cache", "election"), s.options(), short)
		o.works()
		require.NoError(s, o.mgr.GetCache().RemoveInformer(s.Context(), &corev1.ConfigMap{}))
		s.put("new", "shop")
		o.stays(true, true)
	},
}

// outages has a standby, and an operator without an election, since a leader
// rightly ends when it cannot renew.
func outages(s scene) {
	s.hold("b", 3600)
	standby := s.operator(s.user("cache", "election"), s.options(), ctrlhealth.Config{})
	standby.answers(200, 200)
	opts := s.options()
	opts.LeaderElection = false
	o := s.operator(s.user("cache"), opts, ctrlhealth.Config{MaxLag: 3 * limit})
	o.works()

	for _, outage := range []struct{ begin, end func() }{
		{func() { s.server.Freeze(s) }, func() { s.server.Thaw(s) }},
		{func() { s.server.Kill(s) }, func() { s.server.Restart(s) }},
	} {
		outage.begin()
		o.await("watches", health.Warn, "ConfigMap: cannot tell whether the cache is current")
		standby.await("leader", health.Warn, "cannot tell whether anybody leads")
		o.stays(true, true)
		require.True(s, standby.IsReady())
		outage.end()
		o.await("watches", health.Pass, "")
		standby.await("leader", health.Pass, "")
	}
	for _, change := range o.History("watches") {
		require.NotEqual(s, health.Fail, change.To, change.Err)
	}
	before := o.reconciled.Load()
	s.put("after", "shop")
	lab.Await(s, "a reconcile after the restart", func() bool { return o.reconciled.Load() > before })
	o.answers(200, 200)
	forgottenVersion(s)
}
