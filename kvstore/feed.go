package kvstore

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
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
	mirror := cfg.Mirror
	values := map[string]string{}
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
				if e.Type == clientv3.EventTypeDelete {
					delete(values, name(e.Kv))
				} else {
					values[name(e.Kv)] = string(e.Kv.Value)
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
		err := errors.New("kvstore: FeedConfig needs both Load and Apply, or else Mirror alone")
		return errors.Join(validateClient(f.client), err)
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
	f.update(func(s *feedState) {
		already = s.running
		s.running = true
	})
	if already {
		return errors.New("kvstore: the feed is already running")
	}
	defer f.update(func(s *feedState) { *s = feedState{} })

	var pause time.Duration
	for {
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

// reload has the cache loaded again, unless that has happened since it was seen.
func (f *Feed) reload(seen cacheState, why error) {
	f.update(func(s *feedState) {
		if s.cache.loaded != seen.loaded {
			return
		}
		s.cache.wrong = true
		s.problem = why
		if s.endWatch != nil {
			s.endWatch(why)
		}
	})
}

// update changes the state under the lock, and wakes the attempts that wait for a change.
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
