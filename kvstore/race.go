package kvstore

import (
	"context"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// race is hedge for a call that has no deadline, and is too costly to make in
// waves. If the client has other endpoints, it adds one call after patience, and
// more at doubling intervals. The first to return wins, and its context lasts as
// long as ctx; the others are cancelled. call must return when its context ends.
func race[T any](
	ctx context.Context, client *clientv3.Client, patience time.Duration, call func(context.Context) (T, error),
) (T, error) {
	type entrant struct {
		index int
		reply[T]
	}
	first := make(chan entrant, 1)
	var cancels []context.CancelFunc
	for {
		index := len(cancels)
		if index == 0 || len(client.Endpoints()) > 1 {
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
			patience *= 2
		}
	}
}
