package health

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// WaitReady returns nil once the registry is ready. It gives up when ctx ends,
// and on Drain and Close; its error then wraps what [Registry.Err] returns, and
// the context's error if there is one.
func (r *Registry) WaitReady(ctx context.Context) error {
	for {
		r.mu.Lock()
		ready, leaving := r.IsReady(), r.phase.draining || r.phase.closed
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		changed := r.changed
		r.mu.Unlock()

		if ready {
			return nil
		}
		if leaving {
			return fmt.Errorf("not ready: %w", r.Err(Readiness))
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if err := r.Err(Readiness); err != nil {
				return fmt.Errorf("not ready (%w): %w", ctx.Err(), err)
			}
			return nil
		}
	}
}

// Refresh gives every running check a fresh attempt, after the one under way if
// there is one, and returns when the verdicts show the results. A failing check
// is no error: it returns only [ErrNotStarted], [ErrClosed] or the context's
// error. In a pause no check is running, so it returns nil at once.
func (r *Registry) Refresh(ctx context.Context) error {
	req, err := r.requestRefresh(ctx)
	if err != nil {
		return err
	}
	select {
	case <-req.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	r.mu.Lock() // done was closed under the lock, before the verdict was published
	defer r.mu.Unlock()
	if r.phase.closed {
		return ErrClosed
	}
	return nil
}

// A refresh is one call of Refresh.
type refresh struct {
	left int // results still to come
	done chan struct{}
}

func (req *refresh) countDown() {
	if req.left--; req.left == 0 {
		close(req.done)
	}
}

// A refreshTicket asks an entry for the result of an attempt later than after.
type refreshTicket struct {
	*refresh
	after uint64
}

func (r *Registry) requestRefresh(ctx context.Context) (*refresh, error) {
	cancelled := ctx.Err()
	r.mu.Lock()
	defer r.unlock()
	switch {
	case r.phase.closed:
		return nil, ErrClosed
	case !r.phase.begun:
		return nil, ErrNotStarted
	case cancelled != nil:
		return nil, cancelled
	}
	req := &refresh{left: 1, done: make(chan struct{})} // 1: this function's own share
	for _, e := range r.inOrder() {
		if e.running() {
			req.left++
			e.refreshes = append(e.refreshes, refreshTicket{req, e.seq})
		}
	}
	if !r.paused() {
		runNow(r.inOrder(), time.Now())
	}
	req.countDown()
	return req, nil
}

// settleRefreshes answers the tickets that attempt seq satisfies, and reports
// whether others still wait.
func (e *entry) settleRefreshes(seq uint64) bool {
	e.refreshes = slices.DeleteFunc(e.refreshes, func(t refreshTicket) bool {
		if seq > t.after {
			t.countDown()
		}
		return seq > t.after
	})
	return len(e.refreshes) > 0
}

// abandonRefreshes lets go of those who wait for an entry that has stopped.
func (e *entry) abandonRefreshes() { e.settleRefreshes(e.seq + 1) }
