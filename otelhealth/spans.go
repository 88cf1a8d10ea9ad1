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
		ctx, span := tracer.Start(ctx, "health check "+a.Name,
			trace.WithTimestamp(a.Began), trace.WithAttributes(checkName.String(a.Name)))
		return ctx, func(ended health.Attempt) { endSpan(span, ended) }
	}
}

func endSpan(span trace.Span, a health.Attempt) {
	result := resultOf(a)
	if result == "fail" || result == "excused" {
		span.SetStatus(codes.Error, "")
		span.SetAttributes(attribute.String("error.type", errorType(a.Err)))
	}
	span.SetAttributes(
		attribute.String("health.attempt.result", result),
		attribute.String("health.check.state", a.Status.String()),
	)
	span.End(trace.WithTimestamp(a.Ended))
}

// resultOf returns the value of the attribute health.attempt.result.
func resultOf(a health.Attempt) string {
	outcome := health.OutcomeOf(a.Err)
	switch {
	case a.Dropped:
		return "dropped"
	case outcome == health.OutcomePassed:
		return "pass"
	case outcome == health.OutcomeDegraded:
		return "degraded"
	case a.Status == health.Pending && errors.Is(a.Err, health.ErrPending):
		return "pending"
	case outcome == health.OutcomeExcused:
		return "excused"
	}
	return "fail"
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
