package health

import (
	"context"
	"slices"
	"time"
)

// Refresh gives every running check a fresh attempt, after the one under way if
// there is one, and returns when the verdicts show the results. A failing check
// is no error: it returns only [ErrNotStarted], [ErrClosed] or the context's
// error. In a pause no check is running, so it returns nil at once.
func (r *Registry) Refresh(ctx context.Context) error {
	req := &refresh{done: make(chan struct{})}
	err := ctx.Err()
	r.locked(func(now time.Time) {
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
	r.locked(func(time.Time) {
		if r.phase.closed {
			err = ErrClosed
		}
	})
	return err
}

func (r *Registry) requestRefreshLocked(req *refresh, now time.Time) {
	req.left++ // this function's own share
	defer req.countDown()
	for _, e := range r.inOrderLocked() {
		if r.runningLocked(e) {
			r.refreshes.add(e, req, e.attempt.seq)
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
}

// tickets are the results that calls of Refresh wait for. The zero value is empty.
type tickets map[*entry][]ticket

func (ts *tickets) add(e *entry, req *refresh, after uint64) {
	if *ts == nil {
		*ts = tickets{}
	}
	req.left++
	(*ts)[e] = append((*ts)[e], ticket{req, after})
}

// settle answers the tickets that attempt seq satisfies, and reports whether
// others still wait.
func (ts *tickets) settle(e *entry, seq uint64) bool {
	if *ts == nil {
		return false
	}
	waiting := slices.DeleteFunc((*ts)[e], func(t ticket) bool {
		if seq > t.after {
			t.countDown()
		}
		return seq > t.after
	})
	if len(waiting) > 0 {
		(*ts)[e] = waiting
		return true
	}
	if delete(*ts, e); len(*ts) == 0 {
		*ts = nil // a map never shrinks
	}
	return false
}
