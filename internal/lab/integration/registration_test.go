package integration

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

// An owner is a running registration.
type owner struct {
	*kvstore.Registration
	stop func()
}

func register(t *testing.T, client *clientv3.Client, cfg kvstore.RegistrationConfig) owner {
	own := kvstore.NewRegistration(client, cfg)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { assert.ErrorIs(t, own.Run(ctx), context.Canceled) })
	stop := func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return owner{own, stop}
}

// stored returns what etcd has at a key, or nil.
func stored(t *testing.T, client *clientv3.Client, key string) *mvccpb.KeyValue {
	resp, err := client.Get(t.Context(), key)
	require.NoError(t, err)
	if len(resp.Kvs) == 0 {
		return nil
	}
	return resp.Kvs[0]
}

// holds returns a condition: that a key has a value, or with "" that it is absent.
func holds(t *testing.T, client *clientv3.Client, key, value string) func() bool {
	return func() bool {
		kv := stored(t, client, key)
		return kv == nil && value == "" || kv != nil && string(kv.Value) == value
	}
}

func (s site) testRegistration(t *testing.T) {
	const key, ttl = "/app/replicas/a", 4 * time.Second
	s.put(t, key, "an earlier process")
	own := register(t, s.user(t, s.addr), kvstore.RegistrationConfig{Key: key, Value: "mine", TTL: ttl})
	reg := healthtest.New(t, health.Check{Name: "record", Checker: own, Interval: time.Hour})
	awaitResult(t, own, nil)
	created := stored(t, s.root, key).CreateRevision
	lab.Hold(t, ttl+time.Second, "it is renewed", holds(t, s.root, key, "mine"))
	assert.Equal(t, created, stored(t, s.root, key).CreateRevision)

	s.remove(t, key)
	lab.Await(t, "it is written again, unasked", holds(t, s.root, key, "mine"))
	own.SetValue("changed")
	lab.Await(t, "it has the new value", holds(t, s.root, key, "changed"))

	require.NoError(t, reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
	lab.Await(t, "it is withdrawn", holds(t, s.root, key, ""))
	assert.True(t, health.IsExcused(attempt(own)))
	require.NoError(t, reg.Override(nil))
	awaitResult(t, own, nil)

	own.stop()
	assert.Nil(t, stored(t, s.root, key))
	assert.ErrorContains(t, attemptWithin(own, time.Second), "Registration.Run is not running")
}

func (s site) testNamespacedRegistration(t *testing.T) {
	client := s.user(t, s.addr)
	client.KV, client.Lease = namespace.NewKV(client.KV, "/app/space/"), namespace.NewLease(client.Lease, "/app/space/")
	own := register(t, client, kvstore.RegistrationConfig{Key: "a", Value: "mine"})
	awaitResult(t, own, nil)
	s.remove(t, "/app/space/a")
	awaitResult(t, own, nil)
	assert.True(t, holds(t, s.root, "/app/space/a", "mine")())
	own.stop()
	assert.Nil(t, stored(t, s.root, "/app/space/a"))
}

func (s site) testForbiddenRegistration(t *testing.T) {
	done(t)(s.root.RoleGrantPermission(t.Context(), "app", "/read/", "/read0", clientv3.PermissionType(clientv3.PermRead)))
	for key, want := range map[string]string{"/read/a": `writing "/read/a": give the client's user that permission`, "/other/a": `reading "/other/a": give`} {
		own := register(t, s.user(t, s.addr), kvstore.RegistrationConfig{Key: key})
		awaitResult(t, own, rpctypes.ErrPermissionDenied)
		assert.ErrorContains(t, attempt(own), want)
		assert.Equal(t, "permission denied", health.ReasonOf(attempt(own)))
		own.stop()
	}
}

func TestARecordReturnsAfterEachKindOfLoss(t *testing.T) {
	t.Parallel()
	const ttl = 2 * time.Second
	cluster := lab.ClusterFor(t, lab.Options{})
	admin, link := lab.Dial(t, cluster.Endpoints()...), lab.LinkFor(t, cluster.Endpoints()...)
	own := register(t, lab.Dial(t, link.Addrs()...), kvstore.RegistrationConfig{Key: recordKey, Value: "mine", TTL: ttl})
	for name, lose := range map[string]func(){
		"revoked": func() { done(t)(admin.Revoke(t.Context(), clientv3.LeaseID(stored(t, admin, recordKey).Lease))) },
		"wiped":   func() { require.NoError(t, cluster.Wipe()) },
		"expired while cut off": func() {
			link.Blackhole()
			lab.Await(t, "it expires", holds(t, admin, recordKey, ""))
			require.NoError(t, link.Heal())
		},
		"etcd was down for longer than the lease": func() {
			cluster.Stop(0)
			lab.Hold(t, 2*ttl, "the check fails", func() bool { return attempt(own) != nil })
			require.NoError(t, cluster.Start(0))
		},
	} {
		awaitResult(t, own, nil)
		lose()
		lab.Await(t, "it is back after being "+name, holds(t, admin, recordKey, "mine"))
		awaitResult(t, own, nil)
	}
	lab.Hold(t, 2*ttl, "it stays", func() bool { return attempt(own) == nil })
}

func TestARestoredRecordOfOurOwnIsBroughtUpToDate(t *testing.T) {
	t.Parallel()
	live, backup := lab.ClusterFor(t, lab.Options{}), lab.ClusterFor(t, lab.Options{})
	client, restored := lab.Dial(t, live.Endpoints()...), lab.Dial(t, backup.Endpoints()...)
	own := register(t, client, kvstore.RegistrationConfig{Key: recordKey, Value: "old", TTL: time.Hour})
	awaitResult(t, own, nil)
	lease := stored(t, client, recordKey).Lease
	done(t)(pb.NewLeaseClient(restored.ActiveConnection()).LeaseGrant(t.Context(), &pb.LeaseGrantRequest{ID: lease, TTL: 3600}))
	done(t)(restored.Put(t.Context(), recordKey, "old", clientv3.WithLease(clientv3.LeaseID(lease))))
	own.SetValue("new")
	lab.Await(t, "it has the new value", holds(t, client, recordKey, "new"))

	client.SetEndpoints(backup.Endpoints()...)
	live.Stop(0)
	lab.Await(t, "the backup has it too", holds(t, restored, recordKey, "new"))
}

func TestTwoProcessesNeverFightOverAKey(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	cfg := kvstore.RegistrationConfig{Key: recordKey, Value: "the same"}
	first := register(t, client, cfg)
	awaitResult(t, first, nil)
	second := register(t, client, cfg)
	awaitResult(t, second, nil)
	written := stored(t, client, recordKey).ModRevision
	for range 5 {
		require.ErrorIs(t, attempt(first), kvstore.ErrRecordReplaced)
		require.NoError(t, attempt(second))
	}
	first.stop()
	assert.Equal(t, written, stored(t, client, recordKey).ModRevision)
	assert.ErrorContains(t, second.Run(t.Context()), "already running")
}

func TestADrainWithdrawsTheRecordAsSoonAsEtcdAllows(t *testing.T) {
	t.Parallel()
	endpoints := lab.ClusterFor(t, lab.Options{}).Endpoints()
	admin, link := lab.Dial(t, endpoints...), lab.LinkFor(t, endpoints...)
	own := register(t, lab.Dial(t, link.Addrs()...), kvstore.RegistrationConfig{Key: recordKey, Value: "mine", TTL: time.Hour})
	reg := healthtest.New(t, health.Check{Name: "record", Checker: own, Interval: time.Hour})
	awaitResult(t, own, nil)
	link.Refuse()
	reg.Drain()
	reg.Close()
	awaitResult(t, own, kvstore.ErrUnreachable)
	require.NoError(t, link.Heal())
	lab.Await(t, "it is withdrawn", holds(t, admin, recordKey, ""))
}

func TestTheLeaseOutlastsTheGrace(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	lasts := func(key string, seconds int64) {
		lab.Await(t, "the lease has that length", func() bool {
			kv := stored(t, client, key)
			if kv == nil {
				return false
			}
			lease, err := client.TimeToLive(t.Context(), clientv3.LeaseID(kv.Lease))
			return err == nil && lease.GrantedTTL == seconds
		})
	}
	check := func(key string, ttl, grace time.Duration) health.Check {
		return health.Check{Name: key, Grace: grace, Interval: 100 * time.Millisecond, Checker: register(t, client, kvstore.RegistrationConfig{Key: key, TTL: ttl})}
	}
	reg := healthtest.New(t, check("default", 0, 20*time.Second), check("given", 25*time.Second, 20*time.Second))
	require.NoError(t, reg.WaitReady(t.Context()))
	lasts("default", 35)
	lasts("given", 25)

	require.NoError(t, reg.Override(map[string]string{"HEALTH_DEFAULT_GRACE": "10m", "HEALTH_GIVEN_GRACE": "10m"}))
	lasts("default", 615)
	lasts("given", 615)
	lab.Await(t, "it warns", func() bool { return status(reg, "given") == health.Warn })
	assert.True(t, reg.IsReady(), "a longer grace takes no running replica out")

	require.NoError(t, errors.Join(reg.Register(check("short", 10*time.Second, 20*time.Second)), reg.Refresh(t.Context())))
	assert.ErrorContains(t, reg.Err(0), "RegistrationConfig.TTL is 10s, below the check's grace of 20s")
	assert.ErrorContains(t, kvstore.NewRegistration(client, kvstore.RegistrationConfig{TTL: 30}).Validate(), "TTL is 30ns")
}

func TestRegistrationConforms(t *testing.T) {
	t.Parallel()
	link := lab.LinkFor(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	own := register(t, lab.Dial(t, link.Addrs()...), kvstore.RegistrationConfig{Key: recordKey})
	healthtest.Conform(t, linkSubject(t, own, link))
}
