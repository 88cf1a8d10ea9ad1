package kvstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"
)

// firstKey returns the lowest key of the prefix, which the client may read.
func (f *Feed) firstKey() string { return cmp.Or(f.cfg.Prefix, "\x00") }

// toPrefixEnd makes a request reach from its key to the end of the prefix.
func (f *Feed) toPrefixEnd() clientv3.OpOption {
	return clientv3.WithRange(clientv3.GetPrefixRangeEnd(f.cfg.Prefix))
}

// list returns the prefix as it is at one revision. It asks for everything at
// once, since etcd counts all remaining keys for each page, and turns to pages
// only when a reply is too large.
func (f *Feed) list(ctx context.Context, opts ...clientv3.OpOption) ([]*mvccpb.KeyValue, int64, error) {
	var (
		kvs      []*mvccpb.KeyValue
		revision int64 // The first page sets it for the others.
		pages    pager
	)
	from := f.firstKey()
	for {
		bounds := []clientv3.OpOption{f.toPrefixEnd(), clientv3.WithRev(revision), clientv3.WithLimit(pages.limit)}
		page, err := f.getPage(ctx, from, slices.Concat(opts, bounds))
		if isTooLarge(err) && pages.limit != 1 {
			pages.shrink()
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		kvs = append(kvs, page.Kvs...)
		revision = cmp.Or(revision, page.Header.Revision)
		if !page.More || len(page.Kvs) == 0 {
			return kvs, revision, nil
		}
		from = string(kvs[len(kvs)-1].Key) + "\x00"
		pages.growAfter(page.Kvs)
	}
}

func (f *Feed) getPage(ctx context.Context, from string, opts []clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return race(ctx, f.client, time.Second, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return f.client.Get(ctx, from, opts...)
	})
}

// A pager chooses how many keys to ask for at once.
type pager struct {
	limit       int64 // Zero means all keys.
	largestPage int   // in bytes
}

// shrink lowers the limit after a reply that was too large.
func (p *pager) shrink() {
	const firstLimit = 1 << 14
	if p.limit == 0 {
		p.limit = firstLimit
		return
	}
	p.limit = max(p.limit/4, 1)
}

// growAfter doubles the limit if twice this page is known to fit. A few large values
// must not keep the pages short for good.
func (p *pager) growAfter(page []*mvccpb.KeyValue) {
	size := 0
	for _, kv := range page {
		size += len(kv.Key) + len(kv.Value)
	}
	p.largestPage = max(p.largestPage, size)
	if 2*size <= p.largestPage {
		p.limit *= 2
	}
}

type watch struct {
	responses clientv3.WatchChan
	stream    metadata.MD
}

// openWatch returns a watch that some member has answered. It ends with ctx.
func (f *Feed) openWatch(ctx context.Context, from int64) (watch, error) {
	return race(ctx, f.client, 250*time.Millisecond, func(ctx context.Context) (watch, error) {
		// The client keeps a stream for each distinct metadata, and etcd answers a
		// request for progress only if every watch on the stream is up to date. So
		// each of ours gets a new stream, on the next endpoint. The names recur,
		// because asking for progress just as a watch ends leaves an idle stream.
		ctx = metadata.AppendToOutgoingContext(ctx, "health-feed", fmt.Sprint(f.id, f.watches.Add(1)%16))
		stream, _ := metadata.FromOutgoingContext(ctx)
		// kine reports progress only to a watch that has asked for it here.
		responses := f.client.Watch(ctx, f.firstKey(), f.toPrefixEnd(),
			clientv3.WithRev(from), clientv3.WithFragment(), clientv3.WithProgressNotify())
		return watch{responses, stream}, context.Cause(ctx)
	})
}
