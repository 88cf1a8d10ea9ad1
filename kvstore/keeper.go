package kvstore

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A keeper makes the writes for one call of Registration.Run. Each is conditional on
// what was just read, so one that is repeated or late does no harm. They have the only
// forms that kine accepts.
type keeper struct {
	client  *clientv3.Client
	key     string
	claim   *claim
	renewer renewer

	// tookOver is true once the key has been ours.
	tookOver bool

	// lease is the one that the next write uses, or zero if there is none. It lasts
	// for ttl from extended, which is when it was granted or last renewed.
	lease    lease
	ttl      time.Duration
	extended time.Time
}

// keep renews the lease, and writes the record if that is needed and allowed.
func (k *keeper) keep(ctx context.Context, value string, ttl time.Duration) error {
	k.renewLease(ctx)
	found, ours, err := k.get(ctx)
	if err != nil {
		return err
	}
	if ours {
		k.tookOver = true
	} else if found != nil && k.tookOver {
		return nil // somebody has taken it over from us
	}
	err = k.update(ctx, found, value, ttl)
	if err != nil && ours && clientv3.LeaseID(found.Lease) != k.lease.id {
		// The record could not move to the new lease, so it still lives by its old one.
		k.renewer.renew(ctx, clientv3.LeaseID(found.Lease))
	}
	return err
}

// update replaces what was found, which may be nil, unless it has the right value under a
// good lease. Where renewals do not work though writes do, as on kine or through a
// grpc-proxy that cannot log in, the record thus moves to a new lease in time.
func (k *keeper) update(ctx context.Context, found *mvccpb.KeyValue, value string, ttl time.Duration) error {
	overdue := time.Since(k.extended) > min(ttl, ttlMargin)/3
	if k.lease.id == clientv3.NoLease || k.ttl != ttl || overdue {
		if err := k.grantLease(ctx, ttl); err != nil {
			return err
		}
		return k.put(ctx, found, value)
	}
	if found != nil && clientv3.LeaseID(found.Lease) == k.lease.id && string(found.Value) == value {
		return nil
	}
	return k.put(ctx, found, value)
}

// grantLease gets a new lease. The old one runs out by itself.
func (k *keeper) grantLease(ctx context.Context, ttl time.Duration) error {
	began := time.Now()
	seconds := int64((ttl-1)/time.Second + 1) // This rounds up.
	granted, err := hedge(ctx, k.client, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
		return k.client.Grant(ctx, seconds)
	})
	if err != nil {
		return refused("getting a lease for", k.key, err)
	}
	k.lease = lease{id: granted.ID, shared: int64(granted.ID) == seconds}
	k.ttl = ttl
	k.extended = began
	return nil
}

// renewLease renews the lease, or forgets it if etcd has.
func (k *keeper) renewLease(ctx context.Context) {
	began := time.Now()
	switch k.renewer.renew(ctx, k.lease.id) {
	case renewed:
		k.extended = began
	case leaseIsGone:
		k.lease = lease{}
	case notRenewed:
	}
}

// get returns the record, or nil if there is none.
func (k *keeper) get(ctx context.Context) (found *mvccpb.KeyValue, ours bool, err error) {
	resp, err := readWrapped(ctx, k.client, k.key)
	if err != nil {
		return nil, false, refused("reading", k.key, err)
	}
	if len(resp.Kvs) > 0 {
		found = resp.Kvs[0]
	}
	return found, k.claim.noteRead(found), nil
}

// put writes the record in place of old, which may be nil.
func (k *keeper) put(ctx context.Context, old *mvccpb.KeyValue, value string) error {
	written := markOf(k.lease, value)
	k.claim.noteAttempt(written)
	resp, err := k.replace(ctx, old, clientv3.OpPut(k.key, value, clientv3.WithLease(k.lease.id)))
	if err != nil {
		return refused("writing", k.key, err)
	}
	if resp.Succeeded {
		k.tookOver = true
		k.claim.noteWritten(written, resp.Header.GetRevision())
	}
	return nil
}

// replace does op if the key is still as it was found.
func (k *keeper) replace(ctx context.Context, found *mvccpb.KeyValue, op clientv3.Op) (*clientv3.TxnResponse, error) {
	var revision int64
	var otherwise []clientv3.Op
	if found != nil {
		revision = found.ModRevision
		otherwise = []clientv3.Op{clientv3.OpGet(k.key)}
	}
	unchanged := clientv3.Compare(clientv3.ModRevision(k.key), "=", revision)
	return hedge(ctx, k.client, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return k.client.Txn(ctx).If(unchanged).Then(op).Else(otherwise...).Commit()
	})
}

// withdraw deletes the record if it is ours.
func (k *keeper) withdraw(ctx context.Context) error {
	if k.claim.isEmpty() {
		return nil
	}
	found, ours, err := k.get(ctx)
	if err != nil {
		return err
	}
	if ours {
		if _, err := k.replace(ctx, found, clientv3.OpDelete(k.key)); err != nil {
			return refused("deleting", k.key, err)
		}
	}
	return k.revokeLease(ctx)
}

// revokeLease ends the lease, which also undoes a write that is still on its way.
func (k *keeper) revokeLease(ctx context.Context) error {
	id := k.lease.id
	if id == clientv3.NoLease {
		return nil
	}
	_, err := hedge(ctx, k.client, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return k.client.Revoke(ctx, id)
	})
	if err != nil && !isUnsupported(err) && !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return refused("ending the lease of", k.key, err)
	}
	k.lease = lease{}
	return nil
}
