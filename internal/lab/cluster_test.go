package lab_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/health/health/internal/lab"
)

func TestAMemberStopsAndRestartsUnderRequests(t *testing.T) {
	cluster := lab.ClusterFor(t, lab.Options{})
	client := lab.Dial(t, cluster.Endpoints()...)

	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	var answered atomic.Int64
	for range 4 {
		wg.Go(func() {
			for stub := pb.NewMaintenanceClient(client.ActiveConnection()); ctx.Err() == nil; {
				if _, err := stub.Status(ctx, new(pb.StatusRequest), grpc.WaitForReady(true)); err == nil {
					answered.Add(1)
				}
			}
		})
	}
	for range 2 {
		before := answered.Load()
		lab.Await(t, "it answers", func() bool { return answered.Load() > before+10 })
		cluster.Stop(0)
		require.NoError(t, cluster.Start(0))
	}
}
