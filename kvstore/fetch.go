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
func (f *Feed) list(ctx context.Context, opts ...clientv3.OpOption) (kvs []*mvccpb.KeyValue, revision int64, err error) {
	const firstLimit = 1 << 14
	var limit int64 // zero: none
	var fits int    // the bytes in the largest page so far
	for key := f.firstKey(); ; {
		from, request := key, slices.Concat(opts, []clientv3.OpOption{f.toPrefixEnd(), clientv3.WithRev(revision), clientv3.WithLimit(limit)})
		pageCtx, cancel := context.WithCancel(ctx)
		page, err := race(pageCtx, f.client, time.Second, func(ctx context.Context) (*clientv3.GetResponse, error) {
			return f.client.Get(ctx, from, request...)
		})
		cancel()
		if isTooLarge(err) && limit != 1 {
			limit = max(cmp.Or(limit, 4*firstLimit)/4, 1)
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		kvs, revision = append(kvs, page.Kvs...), cmp.Or(revision, page.Header.Revision)
		if !page.More || len(page.Kvs) == 0 {
			return kvs, revision, nil
		}
		key = string(kvs[len(kvs)-1].Key) + "\x00"

		// A few large values must not keep the pages short for good.
		size := 0
		for _, kv := range page.Kvs {
			size += len(kv.Key) + len(kv.Value)
		}
		if fits = max(fits, size); 2*size <= fits {
			limit *= 2
		}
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
		responses := f.client.Watch(ctx, f.firstKey(), f.toPrefixEnd(), clientv3.WithRev(from), clientv3.WithFragment(), clientv3.WithProgressNotify())
		return watch{responses, stream}, context.Cause(ctx)
	})
}

// race is hedge for a call that has no deadline, and is too costly to make in
// waves. If the client has other endpoints, it adds one call after patience, and
// more at doubling intervals. The first to return wins, and its context lasts as
// long as ctx; the others are cancelled. call must return when its context ends.
func race[T any](ctx context.Context, client *clientv3.Client, patience time.Duration, call func(context.Context) (T, error)) (T, error) {
	type entrant struct {
		index int
		reply[T]
	}
	first := make(chan entrant, 1)
	var cancels []context.CancelFunc
	for ; ; patience *= 2 {
		if index := len(cancels); index == 0 || len(client.Endpoints()) > 1 {
			ctx, cancel := context.WithCancel(ctx)
			cancels = append(cancels, cancel)
			goCall(ctx, call, func(r reply[T]) {
				select {
				case first <- entrant{index, r}:
				default:
				}
			})
		}
		select {
		case r := <-first:
			for _, cancel := range slices.Delete(cancels, r.index, r.index+1) {
				cancel()
			}
			return r.value, r.err
		case <-time.After(patience):
		}
	}
}
