package health

import (
	"context"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/track"
)

// Refresh gives every running check a fresh attempt, after the one under way if
// there is one, and returns when the verdicts show the results. A failing check
// is no error: it returns only [ErrNotStarted], [ErrClosed] or the context's
// error. In a pause no check is running, so it returns nil at once.
func (r *Registry) Refresh(ctx context.Context) error { return r.refresh(ctx, r.inOrderLocked) }

// Recheck is [Registry.Refresh] for the named checks alone. It skips a name that it does not know.
func (r *Registry) Recheck(ctx context.Context, names ...string) error {
	return r.refresh(ctx, func() (entries []*entry) {
		for _, name := range names {
			if e := r.checks[name]; e != nil {
				entries = append(entries, e)
			}
		}
		return entries
	})
}

func (r *Registry) refresh(ctx context.Context, whichLocked func() []*entry) error {
	err := ctx.Err()
	var entries []*entry
	var seqs []uint64 // For each entry, this is the last attempt whose result is too old.
	r.locked(func(now counted.Moment) {
		if !r.phase.begun {
			err = ErrNotStarted
		} else if err == nil && !now.Paused {
			entries = whichLocked()
		}
		for _, e := range entries {
			seqs = append(seqs, e.life.Seq)
			r.stepLocked(e, track.Event{Kind: track.Hurry}, now)
		}
	})
	if err == nil {
		err = r.await(ctx, &r.progress, func(now counted.Moment) bool {
			for len(entries) > 0 {
				life := &entries[0].life
				if life.Judged <= seqs[0] && life.Running(now) {
					return false
				}
				entries = entries[1:]
				seqs = seqs[1:]
			}
			return true
		})
	}
	if r.IsClosed() {
		return ErrClosed
	}
	return err
}
