package otelhealth

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/health/health"
)

// Hook returns a hook for [health.Config] that makes a span of each attempt, with
// the checker's own spans as its children. The span ends when the registry has
// judged the attempt, even if the checker never returns. A nil provider gives no
// hook.
//
// Its attributes are health.check.name; health.check.state, the status afterwards;
// health.attempt.result, which is pass, degraded, excused, pending, fail or dropped; and
// for a failure, excused or not, error.type, which is timeout, panic or _OTHER.
func Hook(provider trace.TracerProvider) health.Hook {
	if provider == nil {
		return nil
	}
	tracer := provider.Tracer(scope)
	return func(ctx context.Context, a health.Attempt) (context.Context, func(health.Attempt)) {
		ctx, span := tracer.Start(ctx, "health check "+a.Name, trace.WithTimestamp(a.Began), trace.WithAttributes(checkName.String(a.Name)))
		return ctx, func(a health.Attempt) {
			result := "pass"
			switch {
			case a.Dropped:
				result = "dropped"
			case health.OutcomeOf(a.Err) == health.OutcomeDegraded:
				result = "degraded"
			case a.Status == health.Pending && errors.Is(a.Err, health.ErrPending):
				result = "pending"
			case a.Err != nil:
				if result = "fail"; health.OutcomeOf(a.Err) == health.OutcomeExcused {
					result = "excused"
				}
				span.SetStatus(codes.Error, "")
				span.SetAttributes(attribute.String("error.type", errorType(a.Err)))
			}
			span.SetAttributes(attribute.String("health.attempt.result", result), attribute.String("health.check.state", a.Status.String()))
			span.End(trace.WithTimestamp(a.Ended))
		}
	}
}

func errorType(err error) string {
	switch {
	case errors.Is(err, health.ErrPanic):
		return "panic"
	case errors.Is(err, health.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	}
	return "_OTHER"
}
