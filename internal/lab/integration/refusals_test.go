package integration

// These tests are about a Registration whose writes etcd refuses, or undoes in a restore.

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

const manyValues = 40

// awaitOldValue waits until the check warns that the value is old, for this cause.
func awaitOldValue(t *testing.T, own owner, cause error) {
	t.Helper()
	awaitResult(t, own, cause)
	err := attempt(own)
	require.ErrorIs(t, err, kvstore.ErrRecordOutdated)
	require.NotErrorIs(t, err, kvstore.ErrRecordReplaced)
	require.True(t, health.IsDegraded(err), "the replica still works")
	require.Equal(t, "value is old", health.ReasonOf(err))
}

func TestARecordStaysOursWhileEtcdRefusesItsValues(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	own := register(t, client, kvstore.RegistrationConfig{Key: recordKey, Value: "first", TTL: time.Hour})
	awaitResult(t, own, nil)
	refuseValues := func() {
		raiseAlarm(t, client, pb.AlarmType_NOSPACE)
		for i := range manyValues {
			own.SetValue(fmt.Sprint("refused ", i))
			require.ErrorIs(t, attempt(own), rpctypes.ErrNoSpace)
		}
		awaitOldValue(t, own, rpctypes.ErrNoSpace)
	}

	refuseValues()
	own.SetValue("first")
	assert.NoError(t, attempt(own), "etcd has this value")
	own.SetValue("last")
	done(t)(client.AlarmDisarm(t.Context(), new(clientv3.AlarmMember)))
	lab.Await(t, "it has the last value", holds(t, client, recordKey, "last"))
	awaitResult(t, own, nil)

	refuseValues()
	own.stop()
	assert.Nil(t, stored(t, client, recordKey), "it is withdrawn")
}

func TestARecordThatCannotMoveToANewLeaseKeepsItsOldOne(t *testing.T) {
	t.Parallel()
	const ttl = 3 * time.Second
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	own := register(t, client, kvstore.RegistrationConfig{Key: recordKey, Value: "small", TTL: ttl})
	reg := healthtest.New(t, health.Check{Name: "record", Checker: own, Interval: 100 * time.Millisecond})
	awaitResult(t, own, nil)

	own.SetValue(strings.Repeat("x", 1600<<10))
	awaitOldValue(t, own, rpctypes.ErrRequestTooLarge)
	// A longer grace calls for a longer lease.
	require.NoError(t, reg.Override(map[string]string{"HEALTH_RECORD_GRACE": "1m"}))
	lab.Hold(t, ttl+2*time.Second, "the record is there", holds(t, client, recordKey, "small"))
}

func TestAWithdrawalThatEtcdRefusesIsReported(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	own := register(t, client, kvstore.RegistrationConfig{Key: recordKey, Value: "mine", TTL: time.Hour})
	reg := healthtest.New(t, health.Check{Name: "record", Checker: own, Interval: time.Hour})
	awaitResult(t, own, nil)

	raiseAlarm(t, client, pb.AlarmType_CORRUPT)
	require.NoError(t, reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
	awaitResult(t, own, rpctypes.ErrCorrupt)
	assert.Equal(t, "record is not withdrawn", health.ReasonOf(attempt(own)))
	assert.True(t, health.IsExcused(attempt(own)))

	done(t)(client.AlarmDisarm(t.Context(), new(clientv3.AlarmMember)))
	lab.Await(t, "it is withdrawn", holds(t, client, recordKey, ""))
	awaitResult(t, own, kvstore.ErrRecordMissing)
}

func TestAValueThatKeepsChangingIsNotCalledOld(t *testing.T) {
	t.Parallel()
	client := lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	own := register(t, client, kvstore.RegistrationConfig{Key: recordKey})
	awaitResult(t, own, nil)
	stop := make(chan struct{})
	var changing sync.WaitGroup
	defer changing.Wait()
	defer close(stop)
	changing.Go(func() {
		for tick := time.Tick(100 * time.Microsecond); ; {
			select {
			case now := <-tick:
				own.SetValue(now.String())
			case <-stop:
				return
			}
		}
	})
	for range manyValues {
		require.NoError(t, attemptWithin(own, lab.Patience))
	}
}

func TestARecordFromASnapshotIsReplacedHoweverOldItIs(t *testing.T) {
	t.Parallel()
	cfg := kvstore.RegistrationConfig{Key: recordKey, Value: "first", TTL: time.Hour}
	for _, writer := range []string{"this process", "an earlier process"} {
		t.Run(writer, func(t *testing.T) {
			t.Parallel()
			cluster := lab.ClusterFor(t, lab.Options{})
			client := lab.Dial(t, cluster.Endpoints()...)
			own := register(t, client, cfg)
			awaitResult(t, own, nil)
			require.NoError(t, cluster.Snapshot())
			if writer == "an earlier process" {
				own.stop()
				own = register(t, client, cfg)
			}
			for i := range manyValues {
				value := fmt.Sprint("value ", i)
				own.SetValue(value)
				lab.Await(t, "it has the value", holds(t, client, recordKey, value))
				done(t)(client.Revoke(t.Context(), clientv3.LeaseID(stored(t, client, recordKey).Lease)))
			}
			own.SetValue("last")
			lab.Await(t, "it has the last value", holds(t, client, recordKey, "last"))

			require.NoError(t, cluster.Restore())
			lab.Await(t, "it has the last value again", holds(t, client, recordKey, "last"))
			awaitResult(t, own, nil)
		})
	}
}

func TestARecordFromAFullSnapshotIsStillOurs(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{})
	client := lab.Dial(t, cluster.Endpoints()...)
	own := register(t, client, kvstore.RegistrationConfig{Key: recordKey, Value: "first", TTL: time.Hour})
	awaitResult(t, own, nil)
	raiseAlarm(t, client, pb.AlarmType_NOSPACE)
	require.NoError(t, cluster.Snapshot())
	done(t)(client.AlarmDisarm(t.Context(), new(clientv3.AlarmMember)))
	own.SetValue("last")
	lab.Await(t, "it has the last value", holds(t, client, recordKey, "last"))

	require.NoError(t, cluster.Restore())
	awaitOldValue(t, own, rpctypes.ErrNoSpace)
	own.stop()
	assert.Nil(t, stored(t, client, recordKey), "it is withdrawn")
}

func TestADisplacedProcessTakesNothingBackAfterAWipe(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{})
	admin, link := lab.Dial(t, cluster.Endpoints()...), lab.LinkFor(t, cluster.Endpoints()...)
	for range 5 {
		done(t)(admin.Put(t.Context(), "other", "raises the revision"))
	}
	own := register(t, lab.Dial(t, link.Addrs()...), kvstore.RegistrationConfig{Key: recordKey, Value: "mine"})
	awaitResult(t, own, nil)
	done(t)(admin.Put(t.Context(), recordKey, "theirs"))
	require.ErrorIs(t, attemptWithin(own, lab.Patience), kvstore.ErrRecordReplaced)

	link.Refuse()
	require.NoError(t, cluster.Wipe())
	lab.Await(t, "the wiped etcd answers", holds(t, admin, recordKey, ""))
	done(t)(admin.Put(t.Context(), recordKey, "theirs"))
	require.NoError(t, link.Heal())
	awaitResult(t, own, kvstore.ErrRecordReplaced)
	own.stop()
	assert.True(t, holds(t, admin, recordKey, "theirs")())
}
