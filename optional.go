package health

import (
	"context"
	"errors"

	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/stuck"
)

// Optional wraps the checker of something that the service can do without. Every failure is
// [Excused], a hang and a panic included.
func Optional(inner Checker) Checker { return &optional{inner: inner} }

type optional struct {
	inner Checker
	calls stuck.Calls
}

func (o *optional) Validate() error { return validateChecker(o.inner) }

func (o *optional) Check(ctx context.Context) error {
	_, check := FromContext(ctx)
	ctx, cancel := budget.Early(ctx)
	defer cancel()
	err := o.calls.Do(ctx, max(check.MaxCalls, 1), func(ctx context.Context) error { return o.inner.Check(ctx) })
	got := outcome.Of(err)
	if got.Outcome.Works() && !errors.Is(got.Err, ErrTimeout) {
		return got.Err
	}
	return Excused(got.Err)
}
