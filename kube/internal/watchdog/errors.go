package watchdog

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/health/health"
)

// CannotTell is the reason of a warning that the API server gave no usable answer.
const CannotTell = "cannot tell"

// Because returns an error with a reason.
func Because(reason, format string, args ...any) error { // The arguments are those of fmt.Errorf.
	return health.WithReason(fmt.Errorf(format, args...), reason)
}

// WarnUntil makes err a warning, unless it is late.
func WarnUntil(late bool, err error) error {
	if late {
		return err
	}
	return health.Degraded(err)
}

// Incurable is a fault that no restart can cure.
type Incurable struct{ Err error }

func (e Incurable) Error() string { return e.Err.Error() }
func (e Incurable) Unwrap() error { return e.Err }

// ForProbe excuses an incurable failure where it would bring a restart about.
func ForProbe(ctx context.Context, err error) error {
	if failureRestarts(ctx) && errors.As(err, new(Incurable)) && health.OutcomeOf(err).Fails() {
		return health.Excused(err)
	}
	return err
}

// failureRestarts reports whether the check that ctx belongs to counts for Liveness now.
// One that is for Startup too does so only after startup.
func failureRestarts(ctx context.Context) bool {
	reg, check := health.FromContext(ctx)
	if reg == nil || check.Probes&health.Liveness == 0 {
		return false
	}
	return check.Probes&health.Startup == 0 || reg.IsStarted()
}

// IsRefusal tells an answer that takes a person to change from an outage. A server that has
// just started gives such answers too, so one alone proves nothing.
func IsRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) ||
		apierrors.IsNotFound(err) || apierrors.IsBadRequest(err)
}

// isForgotten reports whether the server no longer has the version that a watch was to begin at.
func isForgotten(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

func isUnreachable(err error) bool {
	return errors.As(err, new(net.Error)) || errors.Is(err, context.Canceled)
}

// describeObstacle describes an answer that keeps an informer from its objects.
func describeObstacle(err error) error {
	switch {
	case IsRefusal(err):
		return Because("refused", "the API server refuses the watch: %w", err)
	case strings.Contains(err.Error(), "conversion webhook"):
		return Because("conversion fails", "the API server cannot convert the objects: %w", err)
	case apierrors.HasStatusCause(err, "ClientWatchDecoding") || !errors.As(err, new(apierrors.APIStatus)):
		return Because("cannot decode", "an object cannot be decoded: %w", err)
	}
	return Because("cannot list or watch", "the API server does not serve the objects: %w", err)
}
