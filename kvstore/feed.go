package kvstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"
)

// FeedConfig configures a [Feed]. Load and Apply are required. They are called
// one at a time, by Run, and return once the cache shows the change. If either
// returns an error, the feed starts again with Load.
type FeedConfig struct {
	// Prefix selects the keys. Empty means all.
	Prefix string

	// Load replaces the whole cache: at the start, and whenever events were lost.
	Load func(kvs []*mvccpb.KeyValue) error

	// Apply makes changes to it, in order.
	Apply func(events []*clientv3.Event) error
}

// A Feed keeps the application's cache of a prefix up to date, and is a checker
// that it is. Call [Feed.Run] on a goroutine, and register the Feed.
//
// A read that succeeds does not show that: the watch may hang on a partitioned
// member or a dead connection, or the consumer may be stuck. Nor does the time
// since the last event, on an idle cluster. So each attempt takes the cluster's
// revision from a linearizable read, and waits for the cache to reach it.
//
// Its errors wrap [ErrStale], [ErrOldServer], or one of the causes that a
// [Checker] gives.
type Feed struct {
	client *clientv3.Client
	cfg    FeedConfig
	stream metadata.MD
	status statusCache

	mu    sync.Mutex
	state feedState
	moved chan struct{} // closed when state changes; nil if nobody waits
}

type feedState struct {
	running bool
	applied int64              // the cache shows this revision; zero if it must be loaded
	busy    time.Time          // when the running Load or Apply was called
	problem error              // why the feed last broke, until it makes progress
	restart context.CancelFunc // ends the watch; nil if there is none
	rewound bool               // the cluster has gone back in time
}

// NewFeed returns a feed that does nothing until it is run.
func NewFeed(client *clientv3.Client, cfg FeedConfig) *Feed {
	// The client keeps a stream for each distinct metadata, and etcd answers a
	// request for progress only if every watch on the stream is up to date. So
	// ours gets a stream to itself. Requiring a leader makes a partitioned
	// member end it.
	stream := metadata.Pairs("health-feed", rand.Text(), rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	return &Feed{client: client, cfg: cfg, stream: stream}
}

// Validate reports what is missing from the configuration.
func (f *Feed) Validate() error {
	if f.cfg.Load == nil || f.cfg.Apply == nil {
		return errors.Join(validateClient(f.client), errors.New("kvstore: FeedConfig needs both Load and Apply"))
	}
	return validateClient(f.client)
}

// Run feeds the cache until ctx ends or the client is closed, and returns which.
// It recovers from every other error by itself, and Check reports them.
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

	const firstPause, lastPause = 50 * time.Millisecond, 2 * time.Second
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		began := time.Now()
		err := f.follow(ctx)
		f.update(func(s *feedState) { s.problem = err })
		if time.Since(began) > lastPause {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-f.client.Ctx().Done():
			return ErrClientClosed
		case <-time.After(pause/2 + mathrand.N(pause/2)):
		}
	}
}

// follow loads the cache if need be, then watches until something goes wrong.
func (f *Feed) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(ctx, f.stream))
	defer cancel()
	if s := f.snapshot(); s.applied == 0 || s.rewound {
		f.update(func(s *feedState) { s.applied, s.rewound = 0, false })
		list, err := f.client.Get(ctx, f.cfg.Prefix, clientv3.WithPrefix())
		if err != nil {
			return fmt.Errorf("listing: %w", err)
		}
		if err := f.consume(list.Header.Revision, func() error { return f.cfg.Load(list.Kvs) }); err != nil {
			return fmt.Errorf("Load: %w", err)
		}
	}

	f.update(func(s *feedState) { s.restart = cancel })
	defer f.update(func(s *feedState) { s.restart = nil })
	for resp := range f.client.Watch(ctx, f.cfg.Prefix, clientv3.WithPrefix(), clientv3.WithRev(f.snapshot().applied+1)) {
		switch {
		case resp.Err() != nil:
			if resp.CompactRevision != 0 {
				f.update(func(s *feedState) { s.applied = 0 })
			}
			return fmt.Errorf("watching: %w", resp.Err())
		case len(resp.Events) > 0:
			// Not the header's revision: while catching up, that runs ahead.
			revision := resp.Events[len(resp.Events)-1].Kv.ModRevision
			if err := f.consume(revision, func() error { return f.cfg.Apply(resp.Events) }); err != nil {
				return fmt.Errorf("Apply: %w", err)
			}
		case resp.IsProgressNotify():
			f.update(func(s *feedState) { s.applied, s.problem = max(s.applied, resp.Header.Revision), nil })
		}
	}
	return errors.New("the watch ended")
}

// consume runs the application's code, after which the cache is at revision.
func (f *Feed) consume(revision int64, apply func() error) error {
	f.update(func(s *feedState) { s.busy = time.Now() })
	err := apply()
	f.update(func(s *feedState) {
		if s.busy = (time.Time{}); err != nil {
			s.applied = 0
		} else {
			s.applied, s.problem = max(s.applied, revision), nil
		}
	})
	return err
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
