package integration

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

// runFeed runs a feed until the test ends. Functions that cfg lacks do nothing.
func runFeed(t *testing.T, client *clientv3.Client, cfg kvstore.FeedConfig) *kvstore.Feed {
	if cfg.Load == nil && cfg.Mirror == nil {
		cfg.Load = func([]*mvccpb.KeyValue) error { return nil }
	}
	if cfg.Apply == nil && cfg.Mirror == nil {
		cfg.Apply = func([]*clientv3.Event) error { return nil }
	}
	feed := kvstore.NewFeed(client, cfg)
	var wg sync.WaitGroup
	wg.Go(func() { assert.ErrorIs(t, feed.Run(t.Context()), context.Canceled) })
	t.Cleanup(wg.Wait)
	return feed
}

// It measures the heap, so it runs alone, with the server in another process.
func TestAStuckConsumerCostsBoundedMemory(t *testing.T) {
	client := lab.Dial(t, lab.Etcd(t, "3.7.4"))
	c := startCache(t, client, "/routes/")
	heap := func() int64 {
		runtime.GC()
		runtime.GC() // empties the pools of buffers
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, value := heap(), strings.Repeat("x", 1<<20)
	var most int64
	c.stuck.Lock()
	for i := range 100 {
		done(t)(client.Put(t.Context(), "/routes/a", value))
		if i%5 == 0 {
			most = max(most, heap()-before)
		}
	}
	done(t)(client.Put(t.Context(), "/routes/a", "last"))
	c.stuck.Unlock()
	t.Logf("the heap grew by at most %d MiB", most>>20)
	assert.Less(t, most, int64(40<<20))
	awaitResult(t, c, nil)
	assert.Equal(t, "last", c.get("/routes/a"))
	assert.EqualValues(t, 2, c.loads.Load())
}

// The writer's pace is the consumer's to outrun, so both go by the same clock.
func TestAFeedCatchesUpAfterASlowLoad(t *testing.T) {
	t.Parallel()
	const size, perSecond = 100 << 10, 80 // 8 MiB a second, of which Apply can take four times as much
	client, value := lab.Dial(t, lab.Etcd(t, "3.7.4")), strings.Repeat("x", size/10)
	var written, applied, loads atomic.Int64
	go func() {
		for tick := time.Tick(time.Second / perSecond); t.Context().Err() == nil; <-tick {
			var puts []clientv3.Op
			for i := range 10 {
				puts = append(puts, clientv3.OpPut(fmt.Sprint("k", i), value))
			}
			if _, err := client.Txn(t.Context()).Then(puts...).Commit(); err == nil {
				written.Add(size)
			}
		}
	}()
	var last int64
	feed := runFeed(t, client, kvstore.FeedConfig{
		Load: func([]*mvccpb.KeyValue) error {
			loads.Add(1)
			for from := written.Load(); written.Load() < from+110<<20 && t.Context().Err() == nil; { // more than one response
				time.Sleep(10 * time.Millisecond)
			}
			last = 0
			return nil
		},
		Apply: func(events []*clientv3.Event) error {
			assert.True(t, last == 0 || events[0].Kv.ModRevision == last+1, "none is lost, and none comes twice")
			last = events[len(events)-1].Kv.ModRevision
			applied.Add(int64(len(events) * size / 10))
			time.Sleep(time.Duration(len(events)) * time.Second / (4 * 10 * perSecond))
			return nil
		},
	})
	awaitResult(t, feed, nil)
	assert.Greater(t, applied.Load(), int64(100<<20))
	assert.EqualValues(t, 1, loads.Load())
}

func TestWhatIsWaitingArrivesInOneCall(t *testing.T) {
	t.Parallel()
	const writes = 300
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	var calls, events atomic.Int32
	written := make(chan struct{})
	feed := runFeed(t, client, kvstore.FeedConfig{Apply: func(batch []*clientv3.Event) error {
		<-written
		calls.Add(1)
		for _, e := range batch {
			assert.Equal(t, fmt.Sprint(events.Add(1)), string(e.Kv.Value))
		}
		return nil
	}})
	awaitResult(t, feed, nil)
	for i := range writes {
		done(t)(client.Put(t.Context(), "k", fmt.Sprint(i+1)))
	}
	close(written)
	awaitResult(t, feed, nil)
	assert.EqualValues(t, writes, events.Load())
	assert.Less(t, calls.Load(), int32(writes/10), "the first call, the backlog, and what was still on its way")
}

func TestAFeedLeavesABlackholedEndpoint(t *testing.T) {
	t.Parallel()
	addr := lab.ClusterFor(t, lab.Options{}).Endpoints()[0]
	writer, link := lab.Dial(t, addr), lab.LinkFor(t, addr, addr, addr)
	client, err := clientv3.New(clientv3.Config{Endpoints: link.Addrs(), Logger: writer.GetLogger()}) // no keepalive to help
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	c := startCache(t, client, "/routes/")
	for i, endpoint := range link { // one of them has the watch
		endpoint.Blackhole()
		done(t)(writer.Put(t.Context(), "/routes/a", fmt.Sprint(i)))
		if attempt(c) != nil {
			require.NoError(t, attempt(c))
		}
		require.Equal(t, fmt.Sprint(i), c.get("/routes/a"))
		require.NoError(t, endpoint.Heal())
	}
	assert.EqualValues(t, 1, c.loads.Load())

	link[0].Blackhole()
	var loads atomic.Int32
	for range 6 { // some of them list there
		runFeed(t, client, kvstore.FeedConfig{Load: func([]*mvccpb.KeyValue) error { loads.Add(1); return nil }})
	}
	lab.Await(t, "all have loaded", func() bool { return loads.Load() == 6 })
}

func TestACostlyFailureIsNotRepeatedAtOnce(t *testing.T) {
	t.Parallel()
	const cost = 2100 * time.Millisecond
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	var failed time.Time
	var pause atomic.Int64
	runFeed(t, client, kvstore.FeedConfig{Load: func([]*mvccpb.KeyValue) error {
		if !failed.IsZero() {
			pause.Store(int64(time.Since(failed)))
			return nil
		}
		time.Sleep(cost)
		failed = time.Now()
		return errors.New("bad route")
	}})
	lab.Await(t, "it loads again", func() bool { return pause.Load() != 0 })
	assert.GreaterOrEqual(t, time.Duration(pause.Load()), cost)
}

func TestPagesShowOneRevision(t *testing.T) {
	t.Parallel()
	endpoints := lab.ClusterFor(t, lab.Options{}).Endpoints()
	writer := lab.Dial(t, endpoints...)
	const keys = 40
	writeAll := func(round int32) error {
		var puts []clientv3.Op
		for i := range keys {
			puts = append(puts, clientv3.OpPut(fmt.Sprint("k", i), fmt.Sprintf("%1000d", round)))
		}
		_, err := writer.Txn(t.Context()).Then(puts...).Commit()
		return err
	}
	var rounds atomic.Int32
	client := lab.Connect(t, clientv3.Config{Endpoints: endpoints, MaxCallRecvMsgSize: 8 << 10})
	client.KV = beforeGet{client.KV, func() { assert.NoError(t, writeAll(rounds.Add(1))) }}
	kvs := loadOnce(t, client)
	require.Len(t, kvs, keys)
	for _, kv := range kvs {
		assert.Equal(t, kvs[0].ModRevision, kv.ModRevision, "%s", kv.Key)
	}
}

type beforeGet struct {
	clientv3.KV
	do func()
}

func (kv beforeGet) Get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	kv.do()
	return kv.KV.Get(ctx, key, opts...)
}

// loadOnce returns what a feed of all keys first gives to Load.
func loadOnce(t testing.TB, client *clientv3.Client) (loaded []*mvccpb.KeyValue) {
	ctx, stop := context.WithTimeout(t.Context(), lab.Patience)
	defer stop()
	require.ErrorIs(t, kvstore.NewFeed(client, kvstore.FeedConfig{
		Load:  func(kvs []*mvccpb.KeyValue) error { loaded = kvs; stop(); return nil },
		Apply: func([]*clientv3.Event) error { return nil },
	}).Run(ctx), context.Canceled)
	return loaded
}

// replaying starts each watch at the beginning of history.
type replaying struct{ clientv3.Watcher }

func (w replaying) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	return w.Watcher.Watch(ctx, key, append(opts, clientv3.WithRev(1))...)
}

func TestEventsThatWereListedAreNotApplied(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	client.Watcher = replaying{client.Watcher}
	done(t)(client.Put(t.Context(), "k", "old"))
	feed := runFeed(t, client, kvstore.FeedConfig{Apply: func(events []*clientv3.Event) error {
		assert.Equal(t, "new", string(events[0].Kv.Value))
		return nil
	}})
	awaitResult(t, feed, nil)
	done(t)(client.Put(t.Context(), "k", "new"))
	awaitResult(t, feed, nil)
}

func TestAFeedWarnsWhenNothingGivesProof(t *testing.T) {
	t.Parallel()
	endpoints := lab.ClusterFor(t, lab.Options{}).Endpoints()
	client := lab.Dial(t, lab.GRPCProxy(t, "3.7.4", endpoints[0]))
	writer := lab.Dial(t, endpoints...)
	var slow atomic.Bool
	client.KV = beforeGet{client.KV, func() {
		if slow.Load() {
			<-t.Context().Done() // as if the prefix were too large to compare in time
		}
	}}
	c := startCache(t, client, "/routes/")
	slow.Store(true)
	done(t)(writer.Put(t.Context(), "/elsewhere", "x"))
	for range 2 {
		err := attempt(c)
		assert.ErrorContains(t, err, "cannot tell whether the cache is current")
		assert.True(t, health.IsDegraded(err))
	}
}

// BenchmarkLoad compares loading 100,000 keys with one plain Get of them.
func BenchmarkLoad(b *testing.B) {
	const keys, perTxn = 100_000, 100
	endpoints := []string{lab.Etcd(b, "3.7.4")}
	client := lab.Dial(b, endpoints...)
	for first := 0; first < keys; first += perTxn {
		var puts []clientv3.Op
		for i := range perTxn {
			puts = append(puts, clientv3.OpPut(fmt.Sprint("/routes/", first+i), strings.Repeat("x", 100)))
		}
		_, err := client.Txn(b.Context()).Then(puts...).Commit()
		require.NoError(b, err)
	}
	b.Run("get", func(b *testing.B) {
		for b.Loop() {
			_, err := client.Get(b.Context(), "", clientv3.WithPrefix())
			require.NoError(b, err)
		}
	})
	load := func(client *clientv3.Client) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				require.Equal(b, keys, len(loadOnce(b, client)))
			}
		}
	}
	b.Run("feed", load(client))
	b.Run("pages", load(lab.Connect(b, clientv3.Config{Endpoints: endpoints, MaxCallRecvMsgSize: smallMessages})))
}
