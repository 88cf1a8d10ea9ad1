package kvstore

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A renewer renews leases, over one stream. The client's own KeepAlive would give up
// for good in an outage, and its KeepAliveOnce logs in each time.
type renewer struct {
	client      *clientv3.Client
	stream      pb.Lease_LeaseKeepAliveClient // nil until needed
	endStream   context.CancelFunc
	unsupported bool // the server has said that it renews nothing
}

// A renewal is what came of trying to renew a lease.
type renewal int

const (
	notRenewed renewal = iota // the lease may still be there
	renewed
	leaseIsGone
)

func (r *renewer) renew(ctx context.Context, id clientv3.LeaseID) renewal {
	if id == clientv3.NoLease || r.unsupported {
		return notRenewed
	}
	// A new stream gets a context of its own, since it outlives this call.
	streamCtx := context.Background()
	if r.stream == nil {
		streamCtx, r.endStream = context.WithCancel(clientv3.WithRequireLeader(r.client.Ctx()))
	}
	// A silent member must leave the round time for the others.
	ctx, cancel := context.WithTimeout(ctx, roundLimit/3)
	defer cancel()
	keepStream := context.AfterFunc(ctx, r.endStream)
	defer keepStream()

	replies := make(chan reply[*pb.LeaseKeepAliveResponse], 1)
	exchange := func(streamCtx context.Context) (*pb.LeaseKeepAliveResponse, error) { return r.exchange(streamCtx, id) }
	goCall(streamCtx, exchange, func(got reply[*pb.LeaseKeepAliveResponse]) { replies <- got })
	got := <-replies
	switch {
	case got.err != nil:
		r.hangUp()
		r.unsupported = isUnsupported(got.err)
		return notRenewed
	case got.value.TTL <= 0:
		return leaseIsGone
	default:
		return renewed
	}
}

func (r *renewer) exchange(streamCtx context.Context, id clientv3.LeaseID) (*pb.LeaseKeepAliveResponse, error) {
	if r.stream == nil {
		stream, err := pb.NewLeaseClient(r.client.ActiveConnection()).LeaseKeepAlive(streamCtx)
		if err != nil {
			return nil, err
		}
		r.stream = stream
	}
	_ = r.stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(id)}) // Recv has the cause of a failure
	return r.stream.Recv()
}

func (r *renewer) hangUp() {
	if r.endStream != nil {
		r.endStream()
	}
	r.stream = nil
}
