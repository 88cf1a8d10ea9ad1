package health

import (
	"context"
	"fmt"

	"github.com/health/health/internal/counted"
)

// Changed returns a channel that is closed at the next change of a verdict, of a
// group's, or of the life cycle. Take it before you look at them. Unlike a Watch,
// it costs the same however many checks there are.
func (r *Registry) Changed() (changed <-chan struct{}) {
	r.locked(func(counted.Moment) { changed = r.moved.next() })
	return changed
}

// WaitReady returns nil once the registry is ready. It gives up when ctx ends,
// and on Drain and Close; its error then wraps what [Registry.Err] returns, and
// the context's error if there is one.
func (r *Registry) WaitReady(ctx context.Context) error {
	ready := false
	gaveUp := r.await(ctx, &r.moved, func(counted.Moment) bool {
		ready = r.IsReady()
		r.noteWaitLocked(ready)
		return ready || r.IsDraining()
	})
	switch err := r.Err(Readiness); {
	case ready || err == nil:
		return nil
	case gaveUp != nil:
		return fmt.Errorf("not ready (%w): %w", gaveUp, err)
	default:
		return fmt.Errorf("not ready: %w", err)
	}
}

// A signal wakes those who wait for some kind of change. The registry's lock guards it.
type signal struct{ waiting chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) broadcast() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// await returns once doneLocked says so, which it is asked again after each signal;
// or else with the context's error.
func (r *Registry) await(ctx context.Context, s *signal, doneLocked func(counted.Moment) bool) error {
	for {
		var changed <-chan struct{}
		r.locked(func(now counted.Moment) {
			if !doneLocked(now) {
				changed = s.next()
			}
		})
		if changed == nil {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
