package kvstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// FeedConfig configures a [Feed]. It needs either Mirror, or Load and Apply. They are
// called one at a time, by Run, and return once the cache shows the change. If one
// returns an error, the feed starts again with all keys.
type FeedConfig struct {
	// Prefix selects the keys. Empty means all.
	Prefix string

	// Mirror gets all values by their keys, without Prefix: at the start, and after each
	// change. It must not keep or change the map. It suits up to some thousands of keys.
	Mirror func(values map[string]string) error

	// Load replaces the whole cache: at the start, and whenever events were lost.
	Load func(kvs []*mvccpb.KeyValue) error

	// Apply makes changes to it, in order. One call gets all that have arrived
	// since the last. If a burst or a slow call leaves more than 16 MiB waiting, they
	// may be dropped, and Load is then called next.
	Apply func(events []*clientv3.Event) error
}

// mirroring returns the configuration with a Load and an Apply that call Mirror.
func (cfg FeedConfig) mirroring() FeedConfig {
	mirror, values := cfg.Mirror, map[string]string{}
	name := func(kv *mvccpb.KeyValue) string { return strings.TrimPrefix(string(kv.Key), cfg.Prefix) }
	return FeedConfig{
		Prefix: cfg.Prefix,
		Load: func(kvs []*mvccpb.KeyValue) error {
			clear(values)
			for _, kv := range kvs {
				values[name(kv)] = string(kv.Value)
			}
			return mirror(values)
		},
		Apply: func(events []*clientv3.Event) error {
			for _, e := range events {
				if values[name(e.Kv)] = string(e.Kv.Value); e.Type == clientv3.EventTypeDelete {
					delete(values, name(e.Kv))
				}
			}
			return mirror(values)
		},
	}
}

// A Feed keeps the application's cache of a prefix up to date, and is a checker
// that it is. Call [Feed.Run] on a goroutine, and register the Feed.
//
// A read that succeeds does not show that: the watch may hang on a partitioned
// member or a dead connection, or the consumer may be stuck. Nor does the time
// since the last event, on an idle cluster. So each attempt takes the cluster's
// revision from a linearizable read, and waits for the cache to reach it.
// Where the watch reports no progress, as behind etcd's gRPC proxy, it asks
// instead whether the prefix has changed.
//
// Its errors wrap [ErrStale], [ErrOldServer], or one of the causes that a
// [Checker] gives.
type Feed struct {
	client  *clientv3.Client
	cfg     FeedConfig
	id      string        // tells this feed's streams from all others
	watches atomic.Uint32 // how many were opened
	status  statusCache

	mu    sync.Mutex
	state feedState
	moved chan struct{} // closed when state changes; nil if nobody waits
}

// NewFeed returns a feed that does nothing until it is run.
func NewFeed(client *clientv3.Client, cfg FeedConfig) *Feed {
	if cfg.Mirror != nil && cfg.Load == nil && cfg.Apply == nil {
		cfg = cfg.mirroring()
	}
	return &Feed{client: client, cfg: cfg, id: rand.Text()}
}

// Validate reports what is missing from the configuration.
func (f *Feed) Validate() error {
	if f.cfg.Load == nil || f.cfg.Apply == nil || f.cfg.Mirror != nil {
		return errors.Join(validateClient(f.client), errors.New("kvstore: FeedConfig needs both Load and Apply, or else Mirror alone"))
	}
	return validateClient(f.client)
}

// Run feeds the cache until ctx ends or the client is closed, and returns which.
// It recovers from every other error by itself, and Check reports them. It may be
// called again once it has returned.
func (f *Feed) Run(ctx context.Context) error {
	if err := f.Validate(); err != nil {
		return err
	}
	var already bool
	f.update(func(s *feedState) { already, s.running = s.running, true })
	if already {
		return errors.New("kvstore: the feed is already running")
	}
	defer f.update(func(s *feedState) { *s = feedState{} })

	for pause := time.Duration(0); ; {
		r, err := f.follow(ctx)
		f.update(func(s *feedState) { s.problem = err })
		pause = r.pauseAfter(pause)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.client.Ctx().Done():
			return ErrClientClosed
		case <-time.After(pause/2 + mathrand.N(pause/2)):
		}
	}
}

// A round is how one call of follow spent its time.
type round struct {
	watched time.Duration // with an open watch
	wasted  time.Duration // in the call of Load or Apply that failed
}

// pauseAfter returns the longest pause before the next round. It doubles while
// rounds fail early, and is longer after a failure that was costly.
func (r round) pauseAfter(last time.Duration) time.Duration {
	const first, usual, longest = 50 * time.Millisecond, 2 * time.Second, 30 * time.Second
	if r.watched-r.wasted > usual {
		last = 0
	}
	return min(max(first, 2*last, 2*r.wasted), max(usual, 8*r.wasted), longest)
}

// follow loads the cache if need be, then watches until something goes wrong.
func (f *Feed) follow(ctx context.Context) (r round, err error) {
	ctx, cancel := context.WithCancelCause(clientv3.WithRequireLeader(ctx))
	defer cancel(nil)
	if c := f.snapshot().cache; c.applied == 0 || c.wrong {
		if r.wasted, err = f.load(ctx); err != nil {
			return r, err
		}
	}

	f.update(func(s *feedState) {
		if s.restart = cancel; s.cache.wrong {
			cancel(s.problem)
		}
	})
	defer f.update(func(s *feedState) { s.restart, s.stream, s.askFrom, s.silent = nil, nil, time.Time{}, time.Time{} })
	opened, waiting := time.Now(), newBacklog()
	var reader sync.WaitGroup
	reader.Go(func() { waiting.end(f.watch(ctx, waiting)) })
	r.wasted, err = f.drain(ctx, waiting)
	r.watched = time.Since(opened)
	cancel(nil)
	reader.Wait()
	return r, err
}

// watch fills the backlog, with one watch after another, and returns why it cannot go on.
func (f *Feed) watch(ctx context.Context, waiting *backlog) error {
	for from := f.snapshot().cache.applied + 1; ; {
		one, stop := context.WithCancel(ctx)
		w, err := f.openWatch(one, from)
		if err == nil {
			f.update(func(s *feedState) { s.stream = w.stream })
			from, err = waiting.fill(w.responses, from)
			f.update(func(s *feedState) { s.stream = nil })
		}
		if stop(); err != nil {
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
		s.landmark = landmark{}
		if len(kvs) > 0 {
			s.landmark = landmarkOf(slices.MaxFunc(kvs, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.ModRevision, b.ModRevision) }))
		}
		s.nextSurvey = time.Now().Add(surveyGap)
		s.problem = nil
	})
}

// drain applies the backlog until the watch ends. If Apply fails, it returns how
// long that took.
func (f *Feed) drain(ctx context.Context, waiting *backlog) (time.Duration, error) {
	for {
		b := waiting.take()
		advance := func(s *feedState) { s.advance(b) }
		if len(b.events) == 0 {
			f.update(advance)
		} else if wasted, err := f.consume("Apply", func() error { return f.cfg.Apply(b.events) }, advance); err != nil {
			return wasted, err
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
	f.update(func(s *feedState) { s.busy = began })
	err := call()
	f.update(func(s *feedState) {
		if s.busy = (time.Time{}); err != nil {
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

// reload has the cache loaded again, unless that has happened since it was seen.
func (f *Feed) reload(seen cacheState, why error) {
	f.update(func(s *feedState) {
		if s.cache.loaded != seen.loaded {
			return
		}
		if s.cache.wrong, s.problem = true, why; s.restart != nil {
			s.restart(why)
		}
	})
}

func (f *Feed) update(change func(*feedState)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.state)
	if f.moved != nil {
		close(f.moved)
		f.moved = nil
	}
}

func (f *Feed) snapshot() feedState {
	s, _ := f.observe()
	return s
}

// observe returns the state, and a channel that is closed when it changes.
func (f *Feed) observe() (feedState, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.moved == nil {
		f.moved = make(chan struct{})
	}
	return f.state, f.moved
}
