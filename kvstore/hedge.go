package kvstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/connectivity"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// read makes a linearizable read.
func read(ctx context.Context, client *clientv3.Client, req *pb.RangeRequest) (*pb.RangeResponse, error) {
	stub := pb.NewKVClient(client.ActiveConnection())
	return hedge(ctx, client, func(ctx context.Context) (*pb.RangeResponse, error) {
		return stub.Range(ctx, req)
	})
}

// readWrapped reads through whatever wraps client.KV, such as a namespace. It
// hides the cause of a failure, so it only ever follows read.
func readWrapped(
	ctx context.Context, client *clientv3.Client, key string, opts ...clientv3.OpOption,
) (*pb.RangeResponse, error) {
	return hedge(ctx, client, func(ctx context.Context) (*pb.RangeResponse, error) {
		resp, err := client.Get(ctx, key, opts...)
		return (*pb.RangeResponse)(resp), err
	})
}

// A reply is what one call has given.
type reply[T any] struct {
	value T
	err   error
}

// goCall makes a call on a goroutine of its own, where the client's interceptors
// could otherwise end the process with a panic.
func goCall[T any](ctx context.Context, call func(context.Context) (T, error), done func(reply[T])) {
	var value T
	run := func() (err error) {
		value, err = call(ctx)
		return err
	}
	checkkit.Go(run, func(err error) { done(reply[T]{value, err}) })
}

// hedge makes a call that does no harm twice, and repeats it until some member answers.
//
// The client spreads calls over its endpoints in turn, and a dead one still
// looks connected, so a lone call fails a third of the time when one member of
// three is lost. Retrying in sequence is not enough: the application's calls
// advance the same rotation. So if the first call has not succeeded in 250ms,
// one call for each endpoint goes out at once, and more such waves follow to
// outlast an election. Earlier calls keep running; the first success wins.
//
// call should use a raw gRPC stub. The client's own methods retry until the
// deadline, and then report only that it passed.
func hedge[T any](parent context.Context, client *clientv3.Client, call func(context.Context) (T, error)) (T, error) {
	var none T
	if client.Ctx().Err() != nil {
		return none, health.NoGrace(ErrClientClosed)
	}
	start := time.Now()
	total := checkkit.TimeLeft(parent)
	ctx, cancel := checkkit.EndEarly(clientv3.WithRequireLeader(parent))
	defer cancel()

	replies := make(chan reply[T])
	send := func() {
		goCall(ctx, call, func(r reply[T]) {
			select {
			case replies <- r:
			case <-ctx.Done():
			}
		})
	}
	send()

	var best error // the failure that tells most
	waves := 0
	running := 1
	at, more := waveTime(waves, total)
	timer := time.NewTimer(at)
	defer timer.Stop()
	for running > 0 || more {
		select {
		case r := <-replies:
			if r.err == nil {
				return r.value, nil
			}
			running--
			err := classify(r.err)
			if client.Ctx().Err() != nil {
				return none, health.NoGrace(ErrClientClosed)
			}
			if isFinal(client, err) {
				return none, err
			}
			if informativeness(err) >= informativeness(best) {
				best = err
			}
		case <-timer.C:
			for range max(len(client.Endpoints()), 1) {
				running++
				send()
			}
			waves++
			at, more = waveTime(waves, total)
			if more {
				timer.Reset(at - time.Since(start))
			}
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.Canceled) {
				return none, ctx.Err()
			}
			waited := time.Since(start).Round(10 * time.Millisecond)
			silence := fmt.Errorf("etcd %w: no answer in %v (%w)", ErrTimeout, waited, ctx.Err())
			if informativeness(best) > informativeness(silence) {
				return none, best
			}
			return none, silence
		}
	}
	return none, best
}

// waveTime returns when wave n is due, and whether there is to be such a wave.
// With 3s in total they go out at 250ms, 1s, 2s and 2.5s; with less, sooner in
// proportion; with more, each second after that.
func waveTime(n int, total time.Duration) (time.Duration, bool) {
	twelfths := [...]time.Duration{1, 4, 8, 10}
	if n < len(twelfths) {
		return min(total, 3*time.Second) / 12 * twelfths[n], true
	}
	at := 2500*time.Millisecond + time.Duration(n+1-len(twelfths))*time.Second
	return at, at <= total-500*time.Millisecond
}

// isFinal reports whether no other member could answer differently.
func isFinal(client *clientv3.Client, err error) bool {
	sameEverywhere := isAny(err,
		rpctypes.ErrPermissionDenied, rpctypes.ErrAuthFailed, rpctypes.ErrUserEmpty,
		rpctypes.ErrCompacted, rpctypes.ErrFutureRev, rpctypes.ErrLeaseNotFound,
		rpctypes.ErrNoSpace, rpctypes.ErrCorrupt, rpctypes.ErrRequestTooLarge,
		health.ErrPanic)
	if sameEverywhere || isUnsupported(err) {
		return true
	}
	if !isAny(err, ErrUnreachable, ErrCredentials) {
		return false
	}
	// In this state, connecting has failed for every endpoint.
	return client.ActiveConnection().GetState() == connectivity.TransientFailure
}
