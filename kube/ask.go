package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/health/health"
)

// impatient returns a context that ends well before the attempt does. A silent
// API server is only a warning, but an attempt that times out is a failure.
func impatient(ctx context.Context) (context.Context, context.CancelFunc) {
	left := 3 * time.Second
	if deadline, ok := ctx.Deadline(); ok {
		left = time.Until(deadline)
	}
	return context.WithTimeout(ctx, left-left/6)
}

// incurable returns the result for a fault that no restart can cure: a warning
// where a failure would bring one about.
func incurable(ctx context.Context, err error) error {
	reg, check := health.FromContext(ctx)
	if reg == nil || check.Probes&health.Liveness == 0 || check.Probes&health.Startup != 0 && !reg.IsStarted() {
		return err
	}
	return health.Degraded(err)
}

// isRefusal tells an answer that takes a person to change from an outage.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err)
}
