package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

// A cache is what an application keeps, with ways to make it misbehave.
type cache struct {
	*kvstore.Feed
	values  sync.Map
	loads   atomic.Int32
	stuck   sync.Mutex // held by a test to stop the consumer
	refuses atomic.Bool
	stop    func()
}

func startCache(t *testing.T, client *clientv3.Client, prefix string) *cache {
	c := new(cache)
	proceed := func() error {
		c.stuck.Lock()
		defer c.stuck.Unlock()
		if c.refuses.Load() {
			return errors.New("bad route")
		}
		return nil
	}
	c.Feed = kvstore.NewFeed(client, kvstore.FeedConfig{
		Prefix: prefix,
		Load: func(kvs []*mvccpb.KeyValue) error {
			c.loads.Add(1)
			err := proceed()
			c.values.Clear()
			for _, kv := range kvs {
				c.values.Store(string(kv.Key), string(kv.Value))
			}
			return err
		},
		Apply: func(events []*clientv3.Event) error {
			err := proceed()
			for _, e := range events {
				if e.Type == clientv3.EventTypeDelete {
					c.values.Delete(string(e.Kv.Key))
				} else {
					c.values.Store(string(e.Kv.Key), string(e.Kv.Value))
				}
			}
			return err
		},
	})
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { assert.ErrorIs(t, c.Run(ctx), context.Canceled) })
	c.stop = func() { cancel(); wg.Wait() }
	t.Cleanup(c.stop)
	lab.Await(t, "the cache is loaded", func() bool { err := attempt(c); return err == nil || health.IsDegraded(err) })
	return c
}

func (c *cache) get(key string) string {
	value, _ := c.values.Load(key)
	return fmt.Sprint(value)
}

// requireStale checks that the cache is found stale while a plain read succeeds.
func requireStale(t *testing.T, c *cache, client *clientv3.Client, why string) {
	t.Helper()
	lab.Await(t, "the cache is stale: "+why, func() bool {
		err := attempt(c)
		require.Error(t, err)
		return errors.Is(err, kvstore.ErrStale) && strings.Contains(err.Error(), why)
	})
	require.NoError(t, attempt(kvstore.New(client, kvstore.Config{})))
}

func TestAFreshCacheStaysGreen(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	// The application's own watch would mute progress on a shared stream.
	client.Watch(clientv3.WithRequireLeader(ctx), "other", clientv3.WithRev(1_000_000))
	c, everything := startCache(t, client, "/routes/"), startCache(t, client, "")
	lab.Hold(t, 300*time.Millisecond, "an idle cluster is green", func() bool { return attempt(c) == nil })
	for i := range 30 {
		done(t)(client.Put(ctx, "/elsewhere", "x"))
		require.NoError(t, attempt(c))
		done(t)(client.Put(ctx, "/routes/a", fmt.Sprint(i)))
		require.NoError(t, attempt(c))
		require.Equal(t, fmt.Sprint(i), c.get("/routes/a"), "a pass means that the write is in the cache")
	}
	require.NoError(t, attempt(everything))
	assert.Equal(t, "x", everything.get("/elsewhere"))
	assert.EqualValues(t, 1, c.loads.Load())
	assert.ErrorContains(t, c.Run(ctx), "already running")
}

func TestAConsumerThatStopsIsStale(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	c := startCache(t, client, "/routes/")

	c.stuck.Lock()
	done(t)(client.Put(t.Context(), "/routes/a", "1"))
	requireStale(t, c, client, "Load or Apply has been running for")
	c.stuck.Unlock()
	awaitResult(t, c, nil)

	c.refuses.Store(true)
	done(t)(client.Put(t.Context(), "/routes/a", "2"))
	requireStale(t, c, client, "bad route")
	c.refuses.Store(false)
	awaitResult(t, c, nil)

	c.stop()
	requireStale(t, c, client, "not running")
}

// watchVia makes client's watches, and nothing else, go to the endpoint.
func watchVia(t *testing.T, client *clientv3.Client, endpoint string) {
	client.Watcher = clientv3.NewWatcher(lab.Dial(t, endpoint))
}

func TestAWatchOnAPartitionedMemberIsStale(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{Members: 3})
	lab.Await(t, "there is a leader", func() bool { return cluster.Leader() >= 0 })
	leader := cluster.Leader()
	follower := (leader + 1) % 3
	client := lab.Dial(t, cluster.Endpoints()[leader])
	watchVia(t, client, cluster.Endpoints()[follower])
	c := startCache(t, client, "/routes/")

	cluster.Isolate(follower)
	done(t)(client.Put(t.Context(), "/routes/a", "new"))
	requireStale(t, c, client, rpctypes.ErrNoLeader.Error())
	cluster.Rejoin(follower)
	awaitResult(t, c, nil)
	assert.Equal(t, "new", c.get("/routes/a"))
	assert.EqualValues(t, 1, c.loads.Load(), "it resumed where it was")
}

func TestABlackholedStreamAndACompactionAreStale(t *testing.T) {
	t.Parallel()
	ctx, endpoints := t.Context(), lab.ClusterFor(t, lab.Options{}).Endpoints()
	client, link := lab.Dial(t, endpoints...), lab.LinkFor(t, endpoints...)
	watchVia(t, client, link.Addrs()[0])
	c := startCache(t, client, "/routes/")
	done(t)(client.Put(ctx, "/routes/a", "old"))
	awaitResult(t, c, nil)

	link.Blackhole()
	done(t)(client.Put(ctx, "/routes/a", "new"))
	requireStale(t, c, client, "nothing arrives")

	link.Refuse()
	done(t)(client.Put(ctx, "/routes/b", "lost"))
	last, err := client.Put(ctx, "/routes/b", "new")
	require.NoError(t, err)
	done(t)(client.Compact(ctx, last.Header.Revision))
	c.stuck.Lock() // so that the reload cannot hide it
	require.NoError(t, link.Heal())
	lab.Await(t, "it reloads", func() bool { return c.loads.Load() == 2 })
	requireStale(t, c, client, "not loaded")
	c.stuck.Unlock()
	awaitResult(t, c, nil)
	assert.Equal(t, "new new", c.get("/routes/a")+" "+c.get("/routes/b"))
}

func TestARestoredClusterIsReloaded(t *testing.T) {
	t.Parallel()
	old, restored := lab.ClusterFor(t, lab.Options{}), lab.ClusterFor(t, lab.Options{})
	client := lab.Dial(t, old.Endpoints()...)
	for range 10 {
		done(t)(client.Put(t.Context(), "/routes/a", "lost"))
	}
	done(t)(lab.Dial(t, restored.Endpoints()...).Put(t.Context(), "/routes/a", "from the backup"))
	c := startCache(t, client, "/routes/")
	client.SetEndpoints(restored.Endpoints()...)
	old.Stop(0)
	awaitResult(t, c, nil)
	assert.Equal(t, "from the backup", c.get("/routes/a"))
}

func TestAWipeIsNoticedThoughTheRevisionHasCaughtUp(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{})
	writer, link := lab.Dial(t, cluster.Endpoints()...), lab.LinkFor(t, cluster.Endpoints()...)
	done(t)(writer.Put(t.Context(), "/routes/a", "old"))
	var seen atomic.Value
	feed := runFeed(t, lab.Dial(t, link.Addrs()...), kvstore.FeedConfig{Prefix: "/routes/", Mirror: func(values map[string]string) error {
		seen.Store(fmt.Sprint(values))
		return nil
	}})
	awaitResult(t, feed, nil)

	link.Refuse()
	awaitResult(t, feed, kvstore.ErrUnreachable)
	require.NoError(t, cluster.Wipe())
	done(t)(writer.Put(t.Context(), "/routes/b", "new"))
	require.NoError(t, link.Heal())
	awaitResult(t, feed, nil)
	assert.Equal(t, "map[b:new]", seen.Load())

	done(t)(writer.Put(t.Context(), "/routes/c", "newer"))
	done(t)(writer.Delete(t.Context(), "/routes/b"))
	require.NoError(t, attempt(feed))
	assert.Equal(t, "map[c:newer]", seen.Load())
}

func TestFeedAndRecordHonourANamespaceAndItsPermissions(t *testing.T) {
	t.Parallel()
	_, app := enableAuth(t, lab.ClusterFor(t, lab.Options{}).Endpoints())
	app.KV, app.Watcher = namespace.NewKV(app.KV, "/app/"), namespace.NewWatcher(app.Watcher, "/app/")
	c := startCache(t, app, "routes/")
	record, _ := announce(t, app, 600)
	require.NoError(t, attempt(c))
	done(t)(app.Put(t.Context(), "routes/a", "1"))
	require.NoError(t, attempt(c))
	assert.Equal(t, "1", c.get("routes/a"))
	assert.NoError(t, attempt(record))
}

func TestFeedConforms(t *testing.T) {
	t.Parallel()
	link := lab.LinkFor(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	healthtest.Conform(t, linkSubject(t, startCache(t, lab.Dial(t, link.Addrs()...), "/routes/"), link))
}

func TestAnOldServerIsNamed(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.Etcd(t, "3.4.16"))
	awaitResult(t, kvstore.New(client, kvstore.Config{}), nil)

	c := startCache(t, client, "/routes/")
	awaitResult(t, c, kvstore.ErrOldServer)
	assert.ErrorContains(t, attempt(c), "it is 3.4.16")
	assert.True(t, health.IsDegraded(attempt(c)))
	c.stop()
	requireStale(t, c, client, "too old")
}
