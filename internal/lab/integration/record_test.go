package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

const recordKey = "instances/a"

// announce writes a record under a new lease, which nothing keeps alive.
func announce(t *testing.T, client *clientv3.Client, ttl int64) (*kvstore.Record, clientv3.LeaseID) {
	lease, err := client.Grant(t.Context(), ttl)
	require.NoError(t, err)
	done(t)(client.Put(t.Context(), recordKey, "mine", clientv3.WithLease(lease.ID)))
	return kvstore.NewRecord(client, kvstore.RecordConfig{
		Key: recordKey, Value: "mine", Lease: func() clientv3.LeaseID { return lease.ID },
	}), lease.ID
}

func TestEachLossOfTheRecordIsDetected(t *testing.T) {
	t.Parallel()
	ctx, client := t.Context(), lab.Dial(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	for name, tc := range map[string]struct {
		fault func(clientv3.LeaseID)
		want  error
	}{
		"deleted":       {func(clientv3.LeaseID) { done(t)(client.Delete(ctx, recordKey)) }, kvstore.ErrRecordMissing},
		"revoked":       {func(id clientv3.LeaseID) { done(t)(client.Revoke(ctx, id)) }, kvstore.ErrRecordMissing},
		"another lease": {func(clientv3.LeaseID) { announce(t, client, 600) }, kvstore.ErrRecordReplaced},
		"no lease":      {func(clientv3.LeaseID) { done(t)(client.Put(ctx, recordKey, "mine")) }, kvstore.ErrRecordReplaced},
		"another value": {func(clientv3.LeaseID) {
			done(t)(client.Put(ctx, recordKey, "theirs", clientv3.WithIgnoreLease()))
		}, kvstore.ErrRecordReplaced},
	} {
		record, lease := announce(t, client, 600)
		require.NoError(t, attempt(record), name)
		tc.fault(lease)
		assert.ErrorIs(t, attempt(record), tc.want, name)
	}
	expiring, _ := announce(t, client, 2)
	awaitResult(t, expiring, kvstore.ErrRecordMissing)
}

func TestRecordConforms(t *testing.T) {
	t.Parallel()
	link := lab.LinkFor(t, lab.ClusterFor(t, lab.Options{}).Endpoints()...)
	record, _ := announce(t, lab.Dial(t, link.Addrs()...), 600)
	healthtest.Conform(t, linkSubject(t, record, link))
}
