package lab

import (
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/health/health/kvstore"
)

// ClusterFor starts a cluster that lasts as long as the test.
func ClusterFor(t testing.TB, opts Options) *Cluster {
	t.Helper()
	Slow(t)
	c, err := StartCluster(opts)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// LinkFor starts a link that lasts as long as the test.
func LinkFor(t testing.TB, targets ...string) Link {
	t.Helper()
	link, err := NewLink(targets)
	require.NoError(t, err)
	t.Cleanup(link.Close)
	return link
}

// Connect returns a tuned client that lasts as long as the test. It is quiet,
// unless cfg has a logger.
func Connect(t testing.TB, cfg clientv3.Config) *clientv3.Client {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = zap.NewNop()
	}
	client, err := clientv3.New(kvstore.Tune(cfg))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Dial is Connect with nothing but endpoints.
func Dial(t testing.TB, endpoints ...string) *clientv3.Client {
	t.Helper()
	return Connect(t, clientv3.Config{Endpoints: endpoints})
}
