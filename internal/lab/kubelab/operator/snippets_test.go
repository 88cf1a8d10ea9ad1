//go:build unix

package operator_test

// The code of docs/operators.md, which the tests run.

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/health/health"
	"github.com/health/health/kube"
	"github.com/health/health/kube/ctrlhealth"
)

func runOperator(ctx context.Context, config *rest.Config, opts ctrl.Options, r reconcile.Reconciler) error {
	reg := health.New(health.Config{})
	defer reg.Close()
	mgr, err := ctrlhealth.NewManager(reg, config, opts, ctrlhealth.Config{})
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Complete(ctrlhealth.Track(mgr, "configmap", r))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func watchConfigMaps(ctx context.Context, reg *health.Registry, client kubernetes.Interface, namespace string) error {
	ours := func(o *metav1.ListOptions) { o.LabelSelector = "app=shop" }
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0,
		informers.WithNamespace(namespace), informers.WithTweakListOptions(ours))
	informer := factory.Core().V1().ConfigMaps().Informer()
	factory.Start(ctx.Done())

	current := kube.NewCache(informer, client.CoreV1().ConfigMaps(namespace).Watch, kube.CacheConfig{Tweak: ours})
	return reg.Register(health.Check{Name: "configmaps", Checker: current, Probes: health.Startup | health.Liveness})
}

func lead(ctx context.Context, reg *health.Registry, lock *resourcelock.LeaseLock, work func(context.Context)) error {
	var leading atomic.Bool // stays true: a process that lingers after losing the lease must be restarted
	lease := kube.NewLease(lock, kube.LeaseConfig{Leading: leading.Load})
	if err := reg.Register(
		health.Check{Name: "leader", Checker: lease},
		health.Check{Name: "lease", Checker: lease, Probes: health.Liveness},
	); err != nil {
		return err
	}
	context.AfterFunc(ctx, reg.Drain) // a planned stop is no failure
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) { leading.Store(true); work(ctx) },
			OnStoppedLeading: func() {},
		},
	})
	return nil
}
