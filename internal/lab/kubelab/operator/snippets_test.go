//go:build unix

package operator_test

// The code of docs/operators.md, which the tests run.

import (
	"context"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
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

func runPlainOperator(ctx context.Context, client kubernetes.Interface, namespace string,
	election leaderelection.LeaderElectionConfig, probes net.Listener,
) error {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
	informer := factory.Core().V1().ConfigMaps().Informer()
	factory.Start(ctx.Done())

	reg := health.New(health.Config{})
	defer reg.Close()
	current := kube.NewCache(informer, client.CoreV1().ConfigMaps(namespace).Watch, kube.CacheConfig{})
	err := reg.Register(health.Check{Name: "configmaps", Checker: current, Probes: health.Startup | health.Liveness})
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	reg.Mount(mux)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(probes) }() // If it fails, so does every probe.

	return kube.RunElection(ctx, reg, election) // This was leaderelection.RunOrDie(ctx, election).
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
