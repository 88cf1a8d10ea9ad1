//go:build linux && soak

package soak

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health/internal/lab"
)

type member struct {
	addr    string
	etcd    lab.Link
	store   *lab.Proxy
	process *lab.Process

	ready   atomic.Bool  // as a balancer last saw it
	excused atomic.Int64 // odd while a fault of its own may take it out, or fail its requests
}

type fleet struct {
	t        *testing.T
	members  []*member
	newcomer *member // It runs only while a bad build is rolled out.
	clients  []*client
	postgres *lab.Postgres
	cluster  *lab.Cluster

	judged, sent, lost atomic.Int64
}

func (f *fleet) everyone() []*member { return append(slices.Clone(f.members), f.newcomer) }

// start runs a member of the good version, unless env says otherwise.
func (f *fleet) start(m *member, env ...string) {
	var peers []string
	for _, peer := range f.everyone() {
		peers = append(peers, peer.addr)
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env = []string{
		"SOAK_REPLICA=" + m.addr, "HEALTH_PEERS=" + strings.Join(peers, ","), "SOAK_ETCD=" + strings.Join(m.etcd.Addrs(), " "),
		"SOAK_QUEUE=" + lab.PostgresURL(f.postgres.Addr), "SOAK_STORE=" + lab.PostgresURL(m.store.Addr()),
		"HEALTH_VERSION=good",
	}
	cmd.Env = append(cmd.Env, env...)
	m.process = lab.Run(f.t, cmd)
}

func (m *member) get(path string) (int, string) { return lab.Get("http://" + m.addr + path) }

// sitOutARest waits while the member rests, for as long as the manual lets a rest last.
func (m *member) sitOutARest() {
	for end := time.Now().Add(5 * time.Minute); time.Now().Before(end); time.Sleep(time.Second) {
		if _, body := m.get("/readyz"); !strings.Contains(body, "only here") {
			return
		}
	}
}

func (f *fleet) await(m *member, what string, cond func(code int, body string) bool) {
	f.t.Helper()
	lab.Await(f.t, m.addr+" "+what, func() bool {
		require.False(f.t, f.t.Failed())
		time.Sleep(100 * time.Millisecond)
		return cond(m.get("/readyz?verbose"))
	})
}

// watch is a balancer's view of one member: without a fault of its own, it is ready and live, and serves.
func (f *fleet) watch(ctx context.Context, m *member) {
	for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil && !f.t.Failed(); <-tick {
		period := m.excused.Load()
		ready, why := m.get("/readyz")
		m.ready.Store(ready == 200)
		live, _ := m.get("/livez")
		served := 200
		if ready == 200 {
			served, _ = m.get("/")
		}
		assert.NotEqual(f.t, 503, live)
		if period%2 == 0 && period == m.excused.Load() {
			assert.Equal(f.t, [3]int{200, 200, 200}, [3]int{ready, live, served}, "%s: %s", m.addr, why)
			f.judged.Add(1)
		}
	}
}

const badBuild = "meets a bad build"

// A fault returns its cure.
type fault struct {
	name   string
	begin  func(*member) (cure func())
	leaves bool // the member must, while the rest have no fault
}

func (f *fleet) ownFaults() []fault {
	heal := func(err error) { require.NoError(f.t, err) }
	return []fault{
		{"loses the store", func(m *member) func() { m.store.Refuse(); return func() { heal(m.store.Heal()) } }, true},
		{"loses etcd", func(m *member) func() { m.etcd.Blackhole(); return func() { heal(m.etcd.Heal()) } }, true},
		{"fails its requests", func(m *member) func() { m.get("/break?on"); return func() { m.get("/break") } }, true},
		{"is slow", func(m *member) func() { m.get("/break?slow"); return func() { m.get("/break") } }, true},
		{badBuild, f.rollOutABadBuild, false},
		{"is frozen", func(m *member) func() {
			heal(m.process.Signal(syscall.SIGSTOP))
			f.t.Cleanup(func() { _ = m.process.Signal(syscall.SIGCONT) })
			return func() { heal(m.process.Signal(syscall.SIGCONT)) }
		}, false},
		{"restarts", func(m *member) func() {
			heal(m.process.Signal(syscall.SIGTERM))
			return func() { heal(m.process.Wait()); f.start(m) }
		}, false},
	}
}

// rollOutABadBuild starts a replica of a new version that fails every request. It must be held,
// and no second fault may lift that.
func (f *fleet) rollOutABadBuild(*member) (rollBack func()) {
	isHeld := func(code int, body string) bool { return code == 503 && strings.Contains(body, "bad version") }
	f.start(f.newcomer, "HEALTH_VERSION=bad-"+time.Now().Format("150405"), "SOAK_BROKEN=yes")
	f.await(f.newcomer, "is held", isHeld)
	f.awaitMove(f.newcomer)
	return func() {
		code, body := f.newcomer.get("/readyz")
		assert.True(f.t, isHeld(code, body), body)
		require.NoError(f.t, f.newcomer.process.Signal(syscall.SIGTERM))
		require.NoError(f.t, f.newcomer.process.Wait())
	}
}

// awaitMove waits until the clients have gone from a member that has left.
func (f *fleet) awaitMove(m *member) {
	began, had := time.Now(), f.clientsOf(m)
	f.await(m, "has no clients", func(int, string) bool { return f.clientsOf(m) == 0 })
	f.t.Logf("%d clients moved in %v", had, time.Since(began).Round(time.Second))
}

func (f *fleet) sharedFaults() []fault {
	return []fault{
		{name: "the store is down", begin: func(*member) func() {
			for _, m := range f.everyone() {
				m.store.Refuse()
			}
			return func() {
				for _, m := range f.everyone() {
					require.NoError(f.t, m.store.Heal())
				}
			}
		}},
		{name: "etcd is down", begin: func(*member) func() { f.cluster.Stop(0); return func() { require.NoError(f.t, f.cluster.Start(0)) } }},
	}
}

// settle waits until every check of every member passes, and every record is there.
func (f *fleet) settle(etcd *clientv3.Client) {
	for _, m := range f.members {
		m.sitOutARest()
		f.await(m, "passes", func(code int, body string) bool { return code == 200 && !strings.Contains(body, "warn") })
	}
	for _, m := range f.members { // The newcomer's may be there too, if it has stopped while etcd was down.
		record, err := etcd.Get(f.t.Context(), "/replicas/"+m.addr)
		require.NoError(f.t, err)
		require.EqualValues(f.t, 1, record.Count, m.addr)
	}
}

// TestAFleetSoaks gives one member a fault, and then another member or the whole fleet a second.
// The first member never has a fault of its own, so its usage shows what grows.
func TestAFleetSoaks(t *testing.T) {
	t.Parallel()
	f, rng := &fleet{t: t, postgres: lab.StartPostgres(t), cluster: lab.ClusterFor(t, lab.Options{})}, rand.New(rand.NewPCG(*seed, 1))
	admin, err := sql.Open("pgx", lab.PostgresURL(f.postgres.Addr))
	require.NoError(t, err)
	defer admin.Close()
	_, err = admin.Exec("CREATE TABLE handled (id int PRIMARY KEY); CREATE TABLE messages (id serial PRIMARY KEY, tries int DEFAULT 0, state text DEFAULT 'new')")
	require.NoError(t, err)
	newMember := func() *member {
		return &member{addr: lab.Addr(t), etcd: lab.LinkFor(t, f.cluster.Endpoints()...), store: lab.LinkFor(t, f.postgres.Addr)[0]}
	}
	for range replicas {
		f.members = append(f.members, newMember())
	}
	f.newcomer = newMember()
	f.newcomer.excused.Add(1)
	for _, m := range f.members {
		f.start(m)
	}
	etcd := lab.Dial(t, f.cluster.Endpoints()...)
	f.settle(etcd)

	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	for _, m := range f.everyone() {
		m.ready.Store(m != f.newcomer)
		wg.Go(func() { f.watch(ctx, m) })
	}
	for range clients {
		c := &client{fleet: f}
		f.clients = append(f.clients, c)
		wg.Go(func() { c.run(ctx) })
	}
	wg.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
			_, err := admin.Exec("INSERT INTO messages DEFAULT VALUES")
			assert.NoError(t, err)
		}
	})

	steady, own, rounds := &soak{t: t, url: "http://" + f.members[0].addr}, f.ownFaults(), 0
	var first, last [3]int
	for end := time.Now().Add(*length); time.Now().Before(end); rounds++ {
		order, seconds := rng.Perm(len(f.members)-1), append(f.sharedFaults(), own[rng.IntN(len(own))])
		a, b, one, other := f.members[1+order[0]], f.members[1+order[1]], own[rounds%len(own)], seconds[rounds%len(seconds)]
		if one.name == badBuild && other.name == badBuild { // There is only one newcomer.
			other = own[0]
		}
		troubled := []*member{a}
		if rounds%len(seconds) == len(seconds)-1 {
			troubled = append(troubled, b)
		}
		for _, m := range troubled {
			m.excused.Add(1)
		}
		cure := one.begin(a)
		if one.leaves {
			f.await(a, "leaves when it "+one.name, func(code int, _ string) bool { return code == 503 })
			f.awaitMove(a)
		}
		cureOther := other.begin(b)
		lab.Hold(t, 2*grace, "every answer is right", func() bool { return !t.Failed() })
		cure()
		cureOther()
		f.settle(etcd)
		for _, m := range troubled {
			m.excused.Add(1)
		}
		last = steady.usage()
		connections := f.clientsOf(f.members[0]) // Clients gather on it, and each costs a goroutine and a descriptor.
		last[0] -= connections
		last[1] -= connections
		if rounds == 0 {
			first = last
		}
		t.Logf("%-45s goroutines, descriptors, heap KiB: %v", fmt.Sprint(one.name, "; ", other.name), last)
	}
	stop()
	wg.Wait()

	count := func(from string) (n int) {
		require.NoError(t, admin.QueryRow("SELECT count(*) FROM "+from).Scan(&n))
		return n
	}
	lab.Await(t, "the queue is empty", func() bool { return count("messages WHERE state = 'new'") == 0 })
	lab.Await(t, "no message is left taken", func() bool { return count("messages WHERE state = 'taken'") == 0 })
	assert.Zero(t, count("messages WHERE state = 'burnt'"), "messages that have failed")
	assert.Zero(t, count("messages WHERE id NOT IN (SELECT id FROM handled)"), "messages that were lost")
	var tries int
	require.NoError(t, admin.QueryRow("SELECT max(tries) FROM messages").Scan(&tries))
	t.Logf("a message took %d tries at most", tries)
	t.Logf("%d pairs of faults, %d answers judged, %d messages; usage from %v to %v", rounds, f.judged.Load(), count("messages"), first, last)
	t.Logf("the clients lost %d of %d requests, all to members with a fault", f.lost.Load(), f.sent.Load())
	assertNoGrowth(t, first, last)
}
