package health

import (
	"context"
)

// Refresh gives every running check a fresh attempt, after the one under way if
// there is one, and returns when the verdicts show the results. A failing check
// is no error: it returns only [ErrNotStarted], [ErrClosed] or the context's
// error. In a pause no check is running, so it returns nil at once.
func (r *Registry) Refresh(ctx context.Context) error {
	req := &refresh{done: make(chan struct{})}
	err := ctx.Err()
	r.locked(func(now moment) {
		switch {
		case r.phase.closed:
			err = ErrClosed
		case !r.phase.begun:
			err = ErrNotStarted
		case err == nil:
			r.requestRefreshLocked(req, now)
		}
	})
	if err != nil {
		return err
	}
	select {
	case <-req.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	// done was closed under the lock, before the verdict was published.
	r.locked(func(moment) {
		if r.phase.closed {
			err = ErrClosed
		}
	})
	return err
}

func (r *Registry) requestRefreshLocked(req *refresh, now moment) {
	req.left++ // this function's own share
	defer req.countDown()
	for _, e := range r.inOrderLocked() {
		if r.runningLocked(e) {
			req.left++
			e.attempt.tickets = &ticket{req, e.attempt.seq, e.attempt.tickets}
			r.runNowLocked(e, now)
		}
	}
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

// A ticket asks an entry for the result of an attempt later than after.
type ticket struct {
	*refresh
	after uint64
	older *ticket
}

// settle answers the tickets that attempt seq satisfies, which are the oldest,
// and reports whether others still wait.
func (a *attempt) settle(seq uint64) bool {
	satisfied := &a.tickets
	for *satisfied != nil && (*satisfied).after >= seq {
		satisfied = &(*satisfied).older
	}
	for t := *satisfied; t != nil; t = t.older {
		t.countDown()
	}
	*satisfied = nil
	return a.tickets != nil
}
