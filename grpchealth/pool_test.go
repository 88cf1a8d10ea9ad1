package grpchealth_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	stockhealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health/grpchealth"
)

// A pooledPeer is a server with gRPC's default policy on pings, and a pool that dials it.
// Its one method answers after as long as the request says.
type pooledPeer struct {
	pool    *grpchealth.Pool
	dials   atomic.Int32
	severed atomic.Int32 // this many of the first connections are silent
}

// A severableConn loses what is written to it, once it is severed.
type severableConn struct {
	net.Conn
	isSevered func() bool
}

func (c severableConn) Write(data []byte) (int, error) {
	if c.isSevered() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func newPooledPeer(t *testing.T, hasHealth bool, opts ...grpc.ServerOption) *pooledPeer {
	server := grpc.NewServer(opts...)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Slow", Streams: []grpc.StreamDesc{{
		StreamName: "Wait",
		Handler:    func(_ any, stream grpc.ServerStream) error { return answerLate(stream) }, // gRPC's signature
	}}}, nil)
	if hasHealth {
		healthpb.RegisterHealthServer(server, stockhealth.NewServer())
	}
	listener := bufconn.Listen(1 << 16)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	p := new(pooledPeer)
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		number := p.dials.Add(1)
		conn, err := listener.DialContext(ctx)
		return severableConn{conn, func() bool { return number <= p.severed.Load() }}, err
	}
	p.pool = grpchealth.NewPool(grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(dial))
	t.Cleanup(p.pool.Close)
	return p
}

func answerLate(stream grpc.ServerStream) error {
	var request healthpb.HealthCheckRequest
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	delay, err := time.ParseDuration(request.GetService())
	if err != nil {
		return err
	}
	select {
	case <-time.After(delay):
	case <-stream.Context().Done():
	}
	return stream.SendMsg(new(healthpb.HealthCheckResponse))
}

// call makes a call that the server answers after a delay.
func (p *pooledPeer) call(ctx context.Context, delay time.Duration) error {
	conn, err := p.pool.Conn("peer:1")
	if err != nil {
		return err
	}
	request := &healthpb.HealthCheckRequest{Service: delay.String()}
	return conn.Invoke(ctx, "/test.Slow/Wait", request, new(healthpb.HealthCheckResponse))
}

func (p *pooledPeer) callWithin(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return p.call(ctx, 0)
}

func (p *pooledPeer) sever() { p.severed.Store(p.dials.Load()) }

func TestAPoolLeavesEachSilentConnectionWithinFourSeconds(t *testing.T) {
	for _, hasHealth := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			p := newPooledPeer(t, hasHealth)
			require.NoError(t, p.callWithin(time.Second))
			for range 3 {
				p.sever()
				start := time.Now()
				for p.callWithin(70*time.Millisecond) != nil {
					require.Less(t, time.Since(start), 4100*time.Millisecond)
				}
			}
			assert.EqualValues(t, 4, p.dials.Load())
		})
	}
}

func TestOneLostCallIsEnoughForAPoolToDialAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPooledPeer(t, true)
		require.NoError(t, p.callWithin(time.Second))
		p.sever()
		require.Error(t, p.callWithin(10*time.Millisecond))
		time.Sleep(5 * time.Second)
		assert.NoError(t, p.callWithin(10*time.Millisecond))
	})
}

func TestACallWithoutADeadlineEndsOnASilentConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPooledPeer(t, true)
		require.NoError(t, p.callWithin(time.Second))
		p.sever()
		start := time.Now()
		assert.Equal(t, codes.Unavailable, status.Code(p.call(t.Context(), 0)))
		assert.Less(t, time.Since(start), 7*time.Minute)
	})
}

func TestAPoolKeepsAConnectionWhoseCallIsOnlySlow(t *testing.T) {
	for _, hasHealth := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			p := newPooledPeer(t, hasHealth)
			require.NoError(t, p.call(t.Context(), 2*time.Hour), "the server does not punish the pings")
			assert.EqualValues(t, 1, p.dials.Load())
		})
	}
}

func TestDiallingAgainCutsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The slow call fills the connection, which so cannot show that it works.
		p := newPooledPeer(t, true, grpc.MaxConcurrentStreams(1))
		require.NoError(t, p.call(t.Context(), time.Hour))
		assert.EqualValues(t, 2, p.dials.Load())
	})
}
