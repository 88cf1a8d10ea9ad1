package grpchealth_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"math/big"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/grpchealth"
	"github.com/health/health/service"
)

// This file has replicas that are built with Join, and a balancer of connections before them.

// A setup says how a replica is built. The zero value is plain text on a real socket.
type setup struct {
	cfg  grpchealth.ServerConfig
	opts []grpc.ServerOption

	// inMemory is for fake time. The drain then has its default timings, and otherwise short ones.
	inMemory bool
}

// A joinedReplica echoes the messages of any method. It is its own registry's peers.
type joinedReplica struct {
	*service.Service
	addr      string
	dial      func(context.Context) (net.Conn, error)
	stop      func()
	gate      health.Gate
	isFailing atomic.Bool
	lastCall  atomic.Pointer[context.Context]

	mu  sync.Mutex
	log strings.Builder
}

func startJoined(t testing.TB, s setup) *joinedReplica {
	r := new(joinedReplica)
	cfg := service.Config{ProbeAddr: "probes:1", Health: health.Config{Logger: slog.New(slog.NewTextHandler(r, nil))}}
	var listener net.Listener
	if s.inMemory {
		pipes := bufconn.Listen(1 << 16)
		listener, r.dial = pipes, pipes.DialContext
	} else {
		var err error
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		r.dial = func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", r.addr) }
		cfg.Drain = drain.Config{Delay: 300 * time.Millisecond, Quiet: 100 * time.Millisecond}
	}
	r.addr = listener.Addr().String()
	cfg.Listen = func(addr string) (net.Listener, error) {
		if addr == cfg.ProbeAddr {
			return bufconn.Listen(1), nil
		}
		return listener, nil
	}
	r.Service = service.New(cfg)
	r.gate.Open()
	require.NoError(t, r.Registry().Register(health.Check{Name: "gate", Checker: &r.gate}))
	r.Registry().SetPeers(r)
	grpchealth.Join(r.Service, "grpc:1", s.cfg, append(s.opts, grpc.UnknownServiceHandler(r.echo))...)

	ctx, signal := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- r.Run(ctx, nil) }()
	r.stop = sync.OnceFunc(func() {
		signal()
		assert.NoError(t, <-ended)
	})
	t.Cleanup(r.stop)
	require.NoError(t, r.Registry().WaitReady(t.Context()))
	return r
}

// bigHeader needs several frames, between which nothing may come.
var bigHeader = metadata.Pairs("padding", strings.Repeat("~", 40<<10))

func (r *joinedReplica) echo(_ any, stream grpc.ServerStream) error {
	ctx := stream.Context()
	r.lastCall.Store(&ctx)
	if method, _ := grpc.Method(ctx); method == "/shop/Big" {
		_ = stream.SetHeader(bigHeader)
	}
	for {
		var msg healthpb.HealthCheckRequest
		if stream.RecvMsg(&msg) != nil {
			return nil //nolint:nilerr // The client has finished.
		}
		if err := stream.SendMsg(&msg); err != nil {
			return err
		}
	}
}

func (r *joinedReplica) Advise(context.Context) health.Advice {
	return health.Advice{Elsewhere: !r.Registry().IsReady(), Failing: r.isFailing.Load()}
}

func (r *joinedReplica) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *joinedReplica) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *joinedReplica) setMaintenance(t *testing.T, value string) {
	require.NoError(t, r.Registry().Override(map[string]string{"HEALTH_MAINTENANCE": value}))
}

func (r *joinedReplica) fail() {
	r.isFailing.Store(true)
	r.gate.Shut(assert.AnError)
}

// A balancer sends new connections to one replica, and leaves open ones alone, as kube-proxy does.
type balancer struct {
	target atomic.Pointer[joinedReplica]
	dials  atomic.Int64
}

func balancerTo(r *joinedReplica) *balancer {
	b := new(balancer)
	b.target.Store(r)
	return b
}

// connect returns a client without a retry policy.
func (b *balancer) connect(t testing.TB, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///shop", append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			b.dials.Add(1)
			return b.target.Load().dial(ctx)
		}),
	}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func watchingHealth() grpc.DialOption {
	return grpc.WithDefaultServiceConfig(
		`{"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}`)
}

// openEcho starts a stream, and returns one exchange on it.
func openEcho(t *testing.T, conn *grpc.ClientConn) (exchange func() error) {
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/shop/Echo")
	require.NoError(t, err)
	exchange = func() error {
		_ = stream.SendMsg(new(healthpb.HealthCheckRequest)) // RecvMsg gives the cause.
		return stream.RecvMsg(new(healthpb.HealthCheckRequest))
	}
	require.NoError(t, exchange())
	return exchange
}

// mutualTLS returns credentials for both ends. Each demands the other's certificate.
func mutualTLS(t testing.TB) credentials.TransportCredentials {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{"shop"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	trusted := x509.NewCertPool()
	trusted.AddCert(cert)
	return credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		RootCAs:      trusted,
		ClientCAs:    trusted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	})
}
