package integration

import (
	"context"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

func TestReadinessFollowsAnOutage(t *testing.T) {
	t.Parallel()
	for name, cut := range lab.Cuts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := lab.LinkFor(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
			etcd := kvstore.New(lab.Dial(t, link.Addrs()...), kvstore.Config{})
			awaitResult(t, etcd, nil)
			check := func(grace time.Duration) health.Check {
				return health.Check{Name: "etcd", Checker: etcd, Grace: grace, Interval: 100 * time.Millisecond}
			}
			// One outage is longer than the one window, and shorter than the other.
			const grace = 2 * time.Second
			strict, patient := healthtest.New(t, check(grace)), healthtest.New(t, check(time.Hour))
			server := httptest.NewServer(strict.ReadyHandler())
			defer server.Close()
			require.True(t, strict.IsReady() && patient.IsReady())

			cutAt := time.Now()
			cut(link)
			lab.Await(t, "/readyz fails", lab.Answers(server.URL, 503))
			assert.GreaterOrEqual(t, time.Since(cutAt), grace)
			assert.ErrorIs(t, strict.Err(health.Readiness), map[string]error{"refused": kvstore.ErrUnreachable, "blackholed": kvstore.ErrTimeout}[name])
			assert.True(t, strict.IsLive())
			assert.Equal(t, health.Warn, patient.Report(health.Readiness).Status)

			require.NoError(t, link.Heal())
			lab.Await(t, "both pass", func() bool {
				require.True(t, patient.IsReady())
				return strict.IsReady() && status(patient, "etcd") == health.Pass
			})
		})
	}
}

func TestEtcdCheckerConforms(t *testing.T) {
	t.Parallel()
	link := lab.LinkFor(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	healthtest.Conform(t, linkSubject(t, kvstore.New(lab.Dial(t, link.Addrs()...), kvstore.Config{}), link))
}

func linkSubject(t *testing.T, c health.Checker, link lab.Link) healthtest.Subject {
	return healthtest.Subject{Checker: c, Break: link.Refuse, Stall: link.Blackhole, Heal: func() { require.NoError(t, link.Heal()) }}
}

func TestAHealthyAttemptIsOneReadAndWritesNothing(t *testing.T) {
	t.Parallel()
	endpoints := lab.ClusterFor(t, lab.Options{}).Endpoints()
	var requests, statuses atomic.Int32
	spy := func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if _, ok := req.(*pb.StatusRequest); ok {
			statuses.Add(1)
			return next(ctx, method, req, reply, cc, opts...)
		}
		requests.Add(1)
		if read, ok := req.(*pb.RangeRequest); assert.True(t, ok, method) {
			assert.Equal(t, "/my/key", string(read.Key))
			assert.True(t, read.CountOnly && !read.Serializable)
		}
		return next(ctx, method, req, reply, cc, opts...)
	}
	etcd := kvstore.New(lab.Connect(t, clientv3.Config{
		Endpoints: endpoints, DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(spy)},
	}), kvstore.Config{Key: "/my/key", AlarmInterval: time.Hour})
	awaitResult(t, etcd, nil)

	before := raftIndex(t, endpoints[0])
	prompt := 0
	lab.Await(t, "50 attempts were prompt", func() bool {
		start, sent := time.Now(), requests.Load()
		require.NoError(t, attempt(etcd))
		if time.Since(start) < 200*time.Millisecond { // a slower one is rightly repeated
			require.Equal(t, sent+1, requests.Load())
			prompt++
		}
		return prompt == 50
	})
	assert.Less(t, statuses.Load(), int32(10), "alarms are not asked for on each attempt")
	for range 5 {
		require.NoError(t, attempt(kvstore.New(lab.Dial(t, endpoints...), kvstore.Config{})))
	}
	assert.Equal(t, before, raftIndex(t, endpoints[0]))
}

// raftIndex returns the length of a member's log, once it has stopped growing.
func raftIndex(t *testing.T, endpoint string) uint64 {
	lab.Await(t, "the cluster has recorded its version", func() bool {
		code, versions := lab.Get("http://" + endpoint + "/version")
		return code == 200 && !strings.Contains(versions, "not_decided") && !strings.Contains(versions, "unknown")
	})
	resp, err := lab.Dial(t, endpoint).Status(t.Context(), endpoint)
	require.NoError(t, err)
	return resp.RaftIndex
}

func TestLosingQuorumFailsThoughALocalReadSucceeds(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{Members: 3})
	core, logs := observer.New(zap.WarnLevel)
	client := lab.Connect(t, clientv3.Config{Endpoints: cluster.Endpoints(), Logger: zap.New(core)})
	etcd := kvstore.New(client, kvstore.Config{})
	awaitResult(t, etcd, nil)

	cluster.Stop(0, 1)
	awaitResult(t, etcd, kvstore.ErrNoQuorum)
	done(t)(client.Get(t.Context(), "k", clientv3.WithSerializable()))
	logs.TakeAll()
	assert.Error(t, attempt(etcd))
	assert.Less(t, logs.Len(), 30, "the client's log is not flooded")

	require.NoError(t, cluster.Start(0))
	awaitResult(t, etcd, nil)
}

func TestLosingAMinorityFailsNoAttempt(t *testing.T) {
	t.Parallel()
	follower := func(c *lab.Cluster) int { return (c.Leader() + 1) % 3 }
	for name, fault := range map[string]func(*lab.Cluster, lab.Link){
		"endpoint blackholed": func(_ *lab.Cluster, l lab.Link) { l[0].Blackhole() },
		"endpoint refused":    func(_ *lab.Cluster, l lab.Link) { l[0].Refuse() },
		"follower isolated":   func(c *lab.Cluster, _ lab.Link) { c.Isolate(follower(c)) },
		"leader dies":         func(c *lab.Cluster, _ lab.Link) { c.Stop(c.Leader()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// A split vote can leave etcd without a leader for a whole timeout, and
			// then failing is right. Chance decides, so such a trial is made again.
			for range 3 {
				rounds, err := attemptThrough(t, fault)
				if err == nil || rounds <= 1 {
					require.NoError(t, err)
					return
				}
				t.Logf("the election took %d rounds: %v", rounds, err)
			}
			t.Fatal("the vote split in every trial")
		})
	}
}

// attemptThrough makes attempts on a new cluster for 5s from the start of fault.
// It returns how many rounds of voting etcd held, and the first failure.
func attemptThrough(t *testing.T, fault func(*lab.Cluster, lab.Link)) (rounds uint64, err error) {
	cluster := lab.ClusterFor(t, lab.Options{Members: 3})
	link := lab.LinkFor(t, cluster.Endpoints()...)
	client := lab.Dial(t, link.Addrs()...)
	etcd := kvstore.New(client, kvstore.Config{})
	awaitResult(t, etcd, nil)
	lab.Await(t, "there is a leader", func() bool { return cluster.Leader() >= 0 })
	before := cluster.Term()

	ctx, stop := context.WithTimeout(t.Context(), 5*time.Second)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { // the application, which advances the same rotation
		for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
			ctx, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
			_, _ = client.Get(ctx, "k")
			cancel()
		}
	})
	wg.Go(func() { fault(cluster, link) })
	lab.Await(t, "an attempt fails or the time is up", func() bool {
		err = attempt(etcd)
		return err != nil || ctx.Err() != nil
	})
	wg.Wait()
	awaitResult(t, etcd, nil) // so any election is over
	return cluster.Term() - before, err
}

func TestAClosedClientSkipsGrace(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	reg := healthtest.New(t, health.Check{Name: "etcd", Checker: kvstore.New(client, kvstore.Config{}), Grace: time.Hour})
	lab.Await(t, "ready", reg.IsReady)
	require.NoError(t, client.Close())
	require.NoError(t, reg.Refresh(t.Context()))
	assert.ErrorIs(t, reg.Err(health.Readiness), kvstore.ErrClientClosed)
}

func raiseAlarm(t *testing.T, client *clientv3.Client, alarm pb.AlarmType) {
	resp, err := client.Status(t.Context(), client.Endpoints()[0])
	require.NoError(t, err)
	done(t)(pb.NewMaintenanceClient(client.ActiveConnection()).Alarm(t.Context(),
		&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: resp.Header.MemberId, Alarm: alarm}))
}

func TestATunedClientLeavesASilentlyDeadConnection(t *testing.T) {
	t.Parallel()
	link := lab.LinkFor(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	untuned, err := clientv3.New(clientv3.Config{Endpoints: link.Addrs(), Logger: zap.NewNop()})
	require.NoError(t, err)
	defer untuned.Close()
	stuck, tuned := kvstore.New(untuned, kvstore.Config{}), kvstore.New(lab.Dial(t, link.Addrs()...), kvstore.Config{})
	awaitResult(t, stuck, nil)
	awaitResult(t, tuned, nil)

	link[0].Sever()
	assert.ErrorIs(t, attempt(stuck), kvstore.ErrTimeout)
	awaitResult(t, tuned, nil)
	assert.ErrorIs(t, attempt(stuck), kvstore.ErrTimeout)
}

func TestAlarmsWarnOrFail(t *testing.T) {
	t.Parallel()
	for _, alarm := range []pb.AlarmType{pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
		client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
		reader := kvstore.New(client, kvstore.Config{AlarmInterval: time.Nanosecond})
		writer := kvstore.New(client, kvstore.Config{AlarmInterval: time.Nanosecond, FailOnAlarm: true})
		awaitResult(t, writer, nil)
		raiseAlarm(t, client, alarm)
		_, err := client.Put(t.Context(), "k", "v")
		require.Error(t, err)

		awaitResult(t, reader, kvstore.ErrAlarm)
		awaitResult(t, writer, kvstore.ErrAlarm)
		assert.ErrorContains(t, attempt(reader), alarm.String())
		assert.True(t, health.IsDegraded(attempt(reader)))
		assert.False(t, health.IsDegraded(attempt(writer)))

		done(t)(client.AlarmDisarm(t.Context(), new(clientv3.AlarmMember)))
		awaitResult(t, reader, nil)
		awaitResult(t, writer, nil)
	}
}
