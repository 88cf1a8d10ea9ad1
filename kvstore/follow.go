package kvstore

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// This file is what Feed.Run does: it loads the cache, and then applies what the watch sends.

// A round is how one call of follow spent its time.
type round struct {
	watched time.Duration // the time with an open watch
	wasted  time.Duration // the time in the call of Load or Apply that failed
}

// pauseAfter returns the longest pause before the next round. It doubles while
// rounds fail early, and is longer after a failure that was costly.
func (r round) pauseAfter(last time.Duration) time.Duration {
	const (
		shortest   = 50 * time.Millisecond
		usualLimit = 2 * time.Second
		longest    = 30 * time.Second
	)
	workedFor := r.watched - r.wasted
	if workedFor > usualLimit {
		last = 0
	}
	pause := max(shortest, 2*last, 2*r.wasted)
	limit := max(usualLimit, 8*r.wasted)
	return min(pause, limit, longest)
}

// follow loads the cache if need be, then watches until something goes wrong.
func (f *Feed) follow(ctx context.Context) (r round, err error) {
	ctx, cancel := context.WithCancelCause(clientv3.WithRequireLeader(ctx))
	defer cancel(nil)
	if f.snapshot().cache.needsLoad() {
		r.wasted, err = f.load(ctx)
		if err != nil {
			return r, err
		}
	}

	f.update(func(s *feedState) {
		s.endWatch = cancel
		if s.cache.wrong {
			cancel(s.problem)
		}
	})
	defer f.update(func(s *feedState) {
		s.endWatch = nil
		s.stream = nil
		s.askFrom = time.Time{}
		s.silentSince = time.Time{}
	})
	opened := time.Now()
	waiting := newBacklog()
	var reader sync.WaitGroup
	reader.Go(func() { waiting.end(f.watch(ctx, waiting)) })
	r.wasted, err = f.applyBacklog(ctx, waiting)
	r.watched = time.Since(opened)
	cancel(nil)
	reader.Wait()
	return r, err
}

// watch fills the backlog, with one watch after another, and returns why it cannot go on.
func (f *Feed) watch(ctx context.Context, waiting *backlog) error {
	from := f.snapshot().cache.applied + 1
	for {
		watchCtx, stop := context.WithCancel(ctx)
		w, err := f.openWatch(watchCtx, from)
		if err == nil {
			f.update(func(s *feedState) { s.stream = w.stream })
			from, err = waiting.fill(w.responses, from)
			f.update(func(s *feedState) { s.stream = nil })
		}
		stop()
		if err != nil {
			return err
		}
		select {
		case <-waiting.taken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// load replaces the cache. If Load fails, it returns how long that took.
func (f *Feed) load(ctx context.Context) (time.Duration, error) {
	f.update(func(s *feedState) { s.cache = cacheState{} })
	kvs, revision, err := f.list(ctx)
	if err != nil {
		return 0, fmt.Errorf("listing: %w", err)
	}
	return f.consume("Load", func() error { return f.cfg.Load(kvs) }, func(s *feedState) {
		s.cache = cacheState{loaded: revision, applied: revision, audited: revision, keys: int64(len(kvs))}
		s.landmark = newestLandmark(kvs)
		s.nextLandmarkCheck = time.Now().Add(landmarkCheckGap)
		s.problem = nil
	})
}

// applyBacklog applies the backlog until the watch ends. If Apply fails, it returns how
// long that took.
func (f *Feed) applyBacklog(ctx context.Context, waiting *backlog) (time.Duration, error) {
	for {
		b := waiting.take()
		advance := func(s *feedState) { s.advance(b) }
		if len(b.events) == 0 {
			f.update(advance)
		} else {
			apply := func() error { return f.cfg.Apply(b.events) }
			if wasted, err := f.consume("Apply", apply, advance); err != nil {
				return wasted, err
			}
		}
		if b.end == nil {
			continue
		}
		// Watching again would only meet the same events, or the lack of them.
		if isAny(b.end, rpctypes.ErrCompacted, errOverflow) || isTooLarge(b.end) {
			f.update(func(s *feedState) { s.cache = cacheState{} })
		} else if ctx.Err() != nil {
			b.end = context.Cause(ctx)
		}
		return 0, fmt.Errorf("watching: %w", b.end)
	}
}

// consume runs the application's code, and then records its success with done.
// If the code fails, it returns how long that took.
func (f *Feed) consume(name string, call func() error, done func(*feedState)) (time.Duration, error) {
	began := time.Now()
	f.update(func(s *feedState) { s.busySince = began })
	err := call()
	f.update(func(s *feedState) {
		s.busySince = time.Time{}
		if err != nil {
			s.cache = cacheState{}
		} else {
			done(s)
		}
	})
	if err != nil {
		return time.Since(began), fmt.Errorf("%s: %w", name, err)
	}
	return 0, nil
}
