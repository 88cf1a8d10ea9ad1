package kvstore_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/health/health/kvstore"
)

// leaderless returns a client whose every call gets "no leader" for d, and then
// succeeds. With a real cluster, chance decides how long an election takes.
func leaderless(t *testing.T, d time.Duration) *clientv3.Client {
	elected := time.Now().Add(d)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}, DialOptions: []grpc.DialOption{
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return nil, errors.New("refused") }),
		grpc.WithUnaryInterceptor(func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
			if time.Now().Before(elected) {
				return rpctypes.ErrGRPCNoLeader
			}
			return nil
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
