package kube

import (
	"context"
	"fmt"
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

// incurable returns the result for a fault that no restart can cure: it is excused
// where a failure would bring one about.
func incurable(ctx context.Context, err error) error {
	reg, check := health.FromContext(ctx)
	if reg == nil || check.Probes&health.Liveness == 0 || check.Probes&health.Startup != 0 && !reg.IsStarted() {
		return err
	}
	if health.IsDegraded(err) {
		return err
	}
	return health.Excused(err)
}

// because returns an error with a reason.
func because(reason, format string, args ...any) error { // any: for Errorf
	return health.WithReason(fmt.Errorf(format, args...), reason)
}

const cannotTell = "cannot tell"

// validDuration refuses one that is negative, or so short that its unit was forgotten.
// time.Nanosecond stands for no wait, since zero is the default.
func validDuration(field string, d time.Duration) error {
	if d < 0 || d > time.Nanosecond && d < time.Millisecond {
		return fmt.Errorf("%s must not be negative or under a millisecond, but is %v; write it as 30 * time.Second", field, d)
	}
	return nil
}

// isRefusal tells an answer that takes a person to change from an outage.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err) || apierrors.IsBadRequest(err)
}
