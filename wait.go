package health

import (
	"context"
	"fmt"
)

// WaitReady returns nil once the registry is ready. It gives up when ctx ends,
// and on Drain and Close; its error then wraps what [Registry.Err] returns, and
// the context's error if there is one.
func (r *Registry) WaitReady(ctx context.Context) error {
	for {
		var v verdict
		var moved chan struct{}
		r.locked(func(moment) {
			if r.moved == nil {
				r.moved = make(chan struct{})
			}
			v, moved = r.verdict(), r.moved
		})
		if v.passes(Readiness) {
			return nil
		}
		if v.has(isDraining) {
			return fmt.Errorf("not ready: %w", r.Err(Readiness))
		}
		select {
		case <-moved:
		case <-ctx.Done():
			if err := r.Err(Readiness); err != nil {
				return fmt.Errorf("not ready (%w): %w", ctx.Err(), err)
			}
			return nil
		}
	}
}
