package shop

import (
	"context"
	"errors"
	"sync"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/health/health/kube/ctrlhealth"
)

// A Reconciler notes the names of the shops that it has seen, and hangs on one called "stuck".
type Reconciler struct{ Seen sync.Map }

// Reconcile is for reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if r.Seen.Store(req.Name, nil); req.Name == "stuck" {
		<-ctx.Done()
	}
	return ctrl.Result{}, nil
}

// SetupWithManager has the one line that a reconciler changes.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).For(new(V2)).Complete(ctrlhealth.Track(mgr, "shop", r))
}

// Setup is what kubebuilder's main does between making the manager and starting it.
func Setup(ctx context.Context, mgr ctrl.Manager, r *Reconciler) error {
	return errors.Join(
		mgr.GetFieldIndexer().IndexField(ctx, new(V2), "name", func(o client.Object) []string { return []string{o.GetName()} }),
		r.SetupWithManager(mgr),
		ctrl.NewWebhookManagedBy(mgr, new(V1)).WithValidator(validator{}).Complete(),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
	)
}
