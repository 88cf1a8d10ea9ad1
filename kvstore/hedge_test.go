package kvstore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/kvstore"
)

// leaderless returns a client whose every call gets "no leader" for d, and then
// succeeds. With a real cluster, chance decides how long an election takes.
func leaderless(t *testing.T, d time.Duration) *clientv3.Client {
	elected := time.Now().Add(d)
	return intercepted(t, func(string) error {
		if time.Now().Before(elected) {
			return rpctypes.ErrGRPCNoLeader
		}
		return nil
	})
}

// intercepted returns a client whose calls end in a function.
func intercepted(t *testing.T, answer func(method string) error) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}, DialOptions: []grpc.DialOption{
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, errors.New("refused") }),
		grpc.WithUnaryInterceptor(func(_ context.Context, method string, _, _ any, _ *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			return answer(method)
		}),
	}})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestAnAttemptOutlastsAnElection(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		timeout, election, took time.Duration
		want                    error
	}{
		"no election":               {3000 * ms, 0, 0, nil},
		"over by the first wave":    {3000 * ms, 100 * ms, 250 * ms, nil},
		"over by the second":        {3000 * ms, 900 * ms, 1000 * ms, nil},
		"over by the third":         {3000 * ms, 1900 * ms, 2000 * ms, nil},
		"over by the last":          {3000 * ms, 2100 * ms, 2500 * ms, nil},
		"split vote":                {3000 * ms, 4000 * ms, 2500 * ms, kvstore.ErrNoQuorum},
		"split vote, long timeout":  {5000 * ms, 4000 * ms, 4500 * ms, nil},
		"election, shorter timeout": {1200 * ms, 1900 * ms, 1000 * ms, kvstore.ErrNoQuorum},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
				defer cancel()
				start := time.Now()
				assert.ErrorIs(t, kvstore.New(leaderless(t, c.election), kvstore.Config{}).Check(ctx), c.want)
				assert.Equal(t, c.took, time.Since(start))
			})
		})
	}
}

func TestAPanicInTheClientIsAFailedAttemptWithItsStackInTheLog(t *testing.T) {
	for _, call := range []string{"Range", "Status"} {
		synctest.Test(t, func(t *testing.T) {
			client := intercepted(t, func(method string) error {
				if strings.HasSuffix(method, call) {
					panic("in an interceptor")
				}
				return nil
			})
			feed := kvstore.NewFeed(client, kvstore.FeedConfig{
				Load: func([]*mvccpb.KeyValue) error { return nil }, Apply: func([]*clientv3.Event) error { return nil },
			})
			var logged strings.Builder
			reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))},
				health.Check{Name: "etcd", Checker: kvstore.New(client, kvstore.Config{})}, health.Check{Name: "feed", Checker: feed})
			reg.Close()
			for _, res := range reg.Report(0).Checks {
				assert.Equal(t, "fail panicked", fmt.Sprint(res.Status, " ", res.Reason), res.Name)
				assert.Regexp(t, "health checker panicked.* check="+res.Name+" .*hedge_test.go", logged.String())
			}
			if call == "Range" {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				assert.ErrorIs(t, feed.Run(ctx), context.DeadlineExceeded, "it goes on trying")
			}
		})
	}
}
