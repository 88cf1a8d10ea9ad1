package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

// A server is one that docs/etcd.md names.
type server struct {
	etcd, proxy, kine string // versions

	feedWarning    error // what a current cache gives
	alarmsFromRaft bool  // Status is for root only
}

var servers = map[string]server{
	"3.4.16":                     {etcd: "3.4.16", feedWarning: kvstore.ErrOldServer},
	"3.5.15":                     {etcd: "3.5.15"},
	"3.5.37":                     {etcd: "3.5.37"},
	"3.6.5":                      {etcd: "3.6.5", alarmsFromRaft: true},
	"3.7.4":                      {etcd: "3.7.4"},
	"proxy 3.5.37 before 3.5.15": {etcd: "3.5.15", proxy: "3.5.37"},
	"proxy 3.7.4 before 3.7.4":   {etcd: "3.7.4", proxy: "3.7.4"},
	"kine":                       {kine: "0.17.8"},
}

// A site is a running server. Its users may touch only /app/, except on kine,
// which has no authentication.
type site struct {
	server
	addr string
	root *clientv3.Client // bypasses a proxy
}

func (s server) start(t *testing.T) site {
	if s.kine != "" {
		addr := lab.Kine(t, s.kine)
		return site{s, addr, lab.Dial(t, addr)}
	}
	member := lab.Etcd(t, s.etcd)
	addr := member
	if s.proxy != "" {
		addr = lab.GRPCProxy(t, s.proxy, member)
	}
	root, _ := enableAuth(t, []string{member})
	return site{s, addr, root}
}

const smallMessages = 4 << 20

// user returns an ordinary user's client, which reaches the site at addr.
func (s site) user(t *testing.T, addr string) *clientv3.Client {
	cfg := clientv3.Config{Endpoints: []string{addr}, MaxCallRecvMsgSize: smallMessages, DialTimeout: lab.Patience}
	if s.kine == "" {
		cfg.Username, cfg.Password = "app", "secret"
	}
	return lab.Connect(t, cfg)
}

// cache starts a cache whose watch, and nothing else, goes through the link.
func (s site) cache(t *testing.T, prefix string) (*cache, lab.Link) {
	client, link := s.user(t, s.addr), lab.LinkFor(t, s.addr)
	client.Watcher = s.user(t, link.Addrs()[0]).Watcher
	return startCache(t, client, prefix), link
}

func (s site) put(t *testing.T, key, value string) { done(t)(s.root.Put(t.Context(), key, value)) }

// remove deletes a key in the one way that kine knows, and returns the revision.
func (s site) remove(t *testing.T, key string) int64 {
	got, err := s.root.Get(t.Context(), key)
	require.NoError(t, err)
	resp, err := s.root.Txn(t.Context()).If(clientv3.Compare(clientv3.ModRevision(key), "=", got.Kvs[0].ModRevision)).
		Then(clientv3.OpDelete(key)).Else(clientv3.OpGet(key)).Commit()
	require.NoError(t, err)
	return resp.Header.Revision
}

func (s site) requireCurrent(t *testing.T, c *cache) {
	t.Helper()
	err := attempt(c)
	require.ErrorIs(t, err, s.feedWarning)
	require.True(t, err == nil || health.IsDegraded(err), err)
}

func (s site) awaitCurrent(t *testing.T, c *cache) {
	t.Helper()
	lab.Await(t, "the cache is current", func() bool {
		err := attempt(c)
		return errors.Is(err, s.feedWarning) && (err == nil || health.IsDegraded(err))
	})
}

func (s site) raftIndex(t *testing.T) uint64 {
	resp, err := pb.NewMaintenanceClient(s.root.ActiveConnection()).Status(t.Context(), new(pb.StatusRequest))
	require.NoError(t, err)
	return resp.RaftIndex
}

func TestEveryServer(t *testing.T) {
	t.Parallel()
	for name, server := range servers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := server.start(t)
			for _, step := range []struct {
				name      string
				run       func(site, *testing.T)
				needsEtcd bool
			}{
				{"connection", site.testConnection, false},
				{"a current cache passes", site.testCurrentCache, false},
				{"a stale cache fails", site.testStaleCache, false},
				{"more than a message holds", site.testLargeData, false},
				{"a compacted delete", site.testCompactedDelete, true},
				{"record", site.testRecord, false},
				{"registration", site.testRegistration, false},
				{"registration behind a namespace", site.testNamespacedRegistration, false},
				{"registration without permission", site.testForbiddenRegistration, true},
				{"nothing is written", site.testNoWrites, true},
				{"alarms", site.testAlarms, true},
			} {
				if s.etcd != "" || !step.needsEtcd {
					t.Run(step.name, func(t *testing.T) { step.run(s, t) })
				}
			}
		})
	}
}

func (s site) testConnection(t *testing.T) {
	link := lab.LinkFor(t, s.addr)
	etcd := kvstore.New(s.user(t, link.Addrs()[0]), kvstore.Config{FailOnAlarm: true})
	awaitResult(t, etcd, nil)
	link.Refuse()
	awaitResult(t, etcd, kvstore.ErrUnreachable)
	require.NoError(t, link.Heal())
	awaitResult(t, etcd, nil)
}

func (s site) testCurrentCache(t *testing.T) {
	c, link := s.cache(t, "/app/current/")
	for i := range 5 {
		s.put(t, "/elsewhere", "x")
		s.requireCurrent(t, c)
		s.put(t, "/app/current/a", fmt.Sprint(i))
		s.put(t, "/app/current/b", "brief")
		s.remove(t, "/app/current/b")
		s.put(t, "/elsewhere", "y")
		s.requireCurrent(t, c)
		require.Equal(t, fmt.Sprint(i), c.get("/app/current/a"))
	}
	link.Blackhole()
	s.put(t, "/elsewhere", "z")
	s.requireCurrent(t, c) // the watch is dead, but has missed nothing
	assert.EqualValues(t, 1, c.loads.Load())
}

func (s site) testStaleCache(t *testing.T) {
	for name, change := range map[string]func(prefix string){
		"update": func(prefix string) { s.put(t, prefix+"a", "new") },
		"delete": func(prefix string) { s.remove(t, prefix+"a") },
		"swap":   func(prefix string) { s.remove(t, prefix+"a"); s.put(t, prefix+"b", "new") },
	} {
		prefix := "/app/" + name + "/"
		s.put(t, prefix+"a", "old")
		c, link := s.cache(t, prefix)
		s.put(t, "/elsewhere", "x")
		s.requireCurrent(t, c)
		link.Blackhole()
		change(prefix)
		lab.Await(t, "the cache is stale", func() bool {
			err := attemptWithin(c, 600*time.Millisecond)
			require.Error(t, err, name)
			return errors.Is(err, kvstore.ErrStale) && !health.IsDegraded(err)
		})
		require.NoError(t, link.Heal())
		s.awaitCurrent(t, c)
		assert.NotEqual(t, "old", c.get(prefix+"a"), name)
	}
}

func (s site) testLargeData(t *testing.T) {
	const keys = 12
	write := func(letter string) string {
		value := strings.Repeat(letter, smallMessages/8)
		for i := range keys {
			s.put(t, fmt.Sprint("/app/large/", i), value)
		}
		return value
	}
	requireAll := func(c *cache, value string) {
		s.awaitCurrent(t, c)
		for i := range keys {
			require.True(t, c.get(fmt.Sprint("/app/large/", i)) == value, "key %d", i)
		}
	}
	listed := write("a")
	c, link := s.cache(t, "/app/large/")
	requireAll(c, listed)

	link.Refuse()
	missed := write("b")
	require.NoError(t, link.Heal())
	requireAll(c, missed)
	if s.proxy == "" && s.kine == "" {
		assert.EqualValues(t, 1, c.loads.Load(), "etcd sends the events in fragments")
	}
}

func (s site) testCompactedDelete(t *testing.T) {
	s.put(t, "/app/compacted/a", "old")
	c, link := s.cache(t, "/app/compacted/")
	s.put(t, "/app/compacted/b", "so that the watch resumes at the delete")
	s.requireCurrent(t, c)
	link.Refuse()
	done(t)(s.root.Compact(t.Context(), s.remove(t, "/app/compacted/a"), clientv3.WithCompactPhysical()))
	s.put(t, "/app/compacted/b", "later")
	require.NoError(t, link.Heal())
	lab.Await(t, "the watch is back", func() bool { return c.get("/app/compacted/b") == "later" })
	s.awaitCurrent(t, c)
	require.Equal(t, "<nil>", c.get("/app/compacted/a"))

	// A compaction that loses nothing costs no reload.
	loads := c.loads.Load()
	s.put(t, "/app/compacted/c", "brief")
	deleted := s.remove(t, "/app/compacted/b")
	lab.Await(t, "the delete has arrived", func() bool { return c.get("/app/compacted/b") == "<nil>" })
	done(t)(s.root.Compact(t.Context(), deleted))
	s.requireCurrent(t, c)
	assert.Equal(t, loads, c.loads.Load())
}

func (s site) record(t *testing.T, key string) *kvstore.Record {
	client := s.user(t, s.addr)
	lease, err := client.Grant(t.Context(), 600)
	require.NoError(t, err)
	done(t)(client.Put(t.Context(), key, "mine", clientv3.WithLease(lease.ID)))
	return kvstore.NewRecord(client, kvstore.RecordConfig{Key: key, Lease: func() clientv3.LeaseID { return lease.ID }})
}

func (s site) testRecord(t *testing.T) {
	record := s.record(t, "/app/record")
	require.NoError(t, attempt(record))
	s.put(t, "/app/record", "theirs")
	require.ErrorIs(t, attempt(record), kvstore.ErrRecordReplaced)
	s.remove(t, "/app/record")
	require.ErrorIs(t, attempt(record), kvstore.ErrRecordMissing)
}

func (s site) testNoWrites(t *testing.T) {
	c, _ := s.cache(t, "/app/quiet/")
	record, client := s.record(t, "/app/me"), s.user(t, s.addr)
	s.put(t, "/app/quiet/a", "x")
	s.awaitCurrent(t, c) // so the watch is open, and has logged in
	etcd := kvstore.New(client, kvstore.Config{AlarmInterval: time.Hour, FailOnAlarm: true})
	if s.alarmsFromRaft {
		awaitResult(t, etcd, nil)
	}
	s.put(t, "/elsewhere", "x")
	before := s.raftIndex(t)
	for range 5 {
		s.requireCurrent(t, c)
		require.NoError(t, attempt(record))
		require.NoError(t, attempt(etcd))
	}
	assert.Equal(t, before, s.raftIndex(t))
}

func (s site) testAlarms(t *testing.T) {
	client := s.user(t, s.addr)
	reader := kvstore.New(client, kvstore.Config{AlarmInterval: time.Nanosecond})
	writer := kvstore.New(client, kvstore.Config{AlarmInterval: time.Nanosecond, FailOnAlarm: true})
	awaitResult(t, writer, nil)
	raiseAlarm(t, s.root, pb.AlarmType_NOSPACE)
	awaitResult(t, reader, kvstore.ErrAlarm)
	awaitResult(t, writer, kvstore.ErrAlarm)
	assert.True(t, health.IsDegraded(attempt(reader)))
	assert.False(t, health.IsDegraded(attempt(writer)))
	done(t)(s.root.AlarmDisarm(t.Context(), new(clientv3.AlarmMember)))
	awaitResult(t, writer, nil)
}
