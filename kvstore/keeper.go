package kvstore

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// This file makes a Registration's writes. Each is conditional on what was just
// read, so one that is repeated or late does no harm. They have the only forms that
// kine accepts.

// A claim holds the latest forms in which we have written the record, or may have:
// a write can time out and still arrive, and a restore can bring an older one back.
type claim []form

type form struct {
	lease clientv3.LeaseID
	value string
}

const maxForms = 16

func (c claim) covers(kv *mvccpb.KeyValue) bool {
	return slices.Contains(c, form{clientv3.LeaseID(kv.Lease), string(kv.Value)})
}

// A keeper belongs to one call of Registration.Run.
type keeper struct {
	client  *clientv3.Client
	key     string
	publish func(claim)

	claim    claim
	tookOver bool // the key has been ours once
	lease    clientv3.LeaseID
	ttl      time.Duration
	extended time.Time // when the lease last began anew

	stream     pb.Lease_LeaseKeepAliveClient // nil until needed
	endStream  context.CancelFunc
	noRenewals bool // the server has said that it has none
}

// keep renews the lease, and writes the record if that is needed and allowed. Where
// renewals do not work though writes do, as on kine or through a grpc-proxy that
// cannot log in, the record moves to a new lease in time.
func (k *keeper) keep(ctx context.Context, value string, ttl time.Duration) error {
	k.renew(ctx)
	found, err := k.get(ctx)
	if err != nil {
		return err
	}
	ours := found != nil && k.claim.covers(found)
	if k.tookOver = k.tookOver || ours; found != nil && !ours && k.tookOver {
		return nil
	}
	began := time.Now()
	spent := k.lease == 0 || k.ttl != ttl || began.Sub(k.extended) > min(ttl, ttlMargin)/3
	if spent { // the old one runs out by itself
		lease, err := hedge(ctx, k.client, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
			return k.client.Grant(ctx, int64((ttl-1)/time.Second+1))
		})
		if err != nil {
			return refused("getting a lease for", k.key, err)
		}
		k.lease, k.ttl, k.extended = lease.ID, ttl, began
	}
	want := form{k.lease, value}
	if !spent && ours && (claim{want}).covers(found) {
		return nil
	}
	return k.put(ctx, found, want)
}

func (k *keeper) get(ctx context.Context) (*mvccpb.KeyValue, error) {
	resp, err := readWrapped(ctx, k.client, k.key)
	if err != nil || len(resp.Kvs) == 0 {
		return nil, refused("reading", k.key, err)
	}
	return resp.Kvs[0], nil
}

// put writes the record in place of old, which may be nil.
func (k *keeper) put(ctx context.Context, old *mvccpb.KeyValue, want form) error {
	if !slices.Contains(k.claim, want) {
		k.claim = append(slices.Clone(k.claim[max(len(k.claim)+1-maxForms, 0):]), want)
		k.publish(k.claim)
	}
	done, err := k.replace(ctx, old, clientv3.OpPut(k.key, want.value, clientv3.WithLease(want.lease)))
	k.tookOver = k.tookOver || done
	return refused("writing", k.key, err)
}

// replace does op if the key is still as it was found, and reports whether it was.
func (k *keeper) replace(ctx context.Context, found *mvccpb.KeyValue, op clientv3.Op) (bool, error) {
	var revision int64
	var otherwise []clientv3.Op
	if found != nil {
		revision, otherwise = found.ModRevision, []clientv3.Op{clientv3.OpGet(k.key)}
	}
	resp, err := hedge(ctx, k.client, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return k.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(k.key), "=", revision)).Then(op).Else(otherwise...).Commit()
	})
	return err == nil && resp.Succeeded, err
}

// withdraw deletes the record if it is ours.
func (k *keeper) withdraw(ctx context.Context) error {
	if len(k.claim) == 0 {
		return nil
	}
	found, err := k.get(ctx)
	if err == nil && found != nil && k.claim.covers(found) {
		_, err = k.replace(ctx, found, clientv3.OpDelete(k.key))
	}
	if err != nil || k.lease == 0 {
		return err
	}
	// This also undoes a write that is still on its way.
	_, err = hedge(ctx, k.client, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) { return k.client.Revoke(ctx, k.lease) })
	if err == nil || isUnsupported(err) || errors.Is(err, rpctypes.ErrLeaseNotFound) {
		k.lease, err = 0, nil
	}
	return err
}

// renew renews the lease, or forgets it if etcd has. The client's own KeepAlive
// would give up for good in an outage, and its KeepAliveOnce logs in each time.
func (k *keeper) renew(ctx context.Context) {
	if k.lease == 0 || k.noRenewals {
		return
	}
	began, life := time.Now(), context.Background()
	if k.stream == nil {
		life, k.endStream = context.WithCancel(clientv3.WithRequireLeader(k.client.Ctx()))
	}
	// A silent member must leave the round time for the others.
	ctx, cancel := context.WithTimeout(ctx, roundLimit/3)
	defer cancel()
	defer context.AfterFunc(ctx, k.endStream)()

	replies := make(chan reply[*pb.LeaseKeepAliveResponse], 1)
	goCall(life, k.exchange, func(r reply[*pb.LeaseKeepAliveResponse]) { replies <- r })
	switch r := <-replies; {
	case r.err != nil:
		k.hangUp()
		k.noRenewals = isUnsupported(r.err)
	case r.value.TTL <= 0:
		k.lease = 0
	default:
		k.extended = began
	}
}

func (k *keeper) exchange(life context.Context) (_ *pb.LeaseKeepAliveResponse, err error) {
	if k.stream == nil {
		if k.stream, err = pb.NewLeaseClient(k.client.ActiveConnection()).LeaseKeepAlive(life); err != nil {
			return nil, err
		}
	}
	_ = k.stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(k.lease)}) // Recv has the cause of a failure
	return k.stream.Recv()
}

func (k *keeper) hangUp() {
	if k.endStream != nil {
		k.endStream()
	}
	k.stream = nil
}
