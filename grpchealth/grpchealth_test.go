package grpchealth_test

// The test with the real grpc-health-probe is in the module internal/lab.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/health" // client-side health checking
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health"
	"github.com/health/health/grpchealth"
	"github.com/health/health/healthtest"
	"github.com/health/health/inference"
)

func Example() {
	reg := health.New(health.Config{})
	reg.Start()
	service, err := grpchealth.NewServer(reg, grpchealth.ServerConfig{})
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, service)

	resp, _ := service.Check(context.Background(), &healthpb.HealthCheckRequest{Service: "liveness"})
	fmt.Println(resp.Status)

	reg.Close() // first, to end the Watch streams
	server.GracefulStop()
	// Output: SERVING
}

type rig struct {
	db, search health.Gate
	reg        *health.Registry
	server     *grpc.Server
	addr       string
	stalled    atomic.Bool
}

func start(t *testing.T) *rig {
	r := new(rig)
	r.db.Open()
	r.search.Open()
	r.reg = healthtest.New(t,
		health.Check{Name: "db", Checker: &r.db}, health.Check{Name: "search", Checker: &r.search},
		health.Check{Name: "trial", Checker: new(health.Gate), Mode: health.Observe})
	service, err := grpchealth.NewServer(r.reg, grpchealth.ServerConfig{Services: map[string][]string{"Orders": {"db", "trial"}, "All": nil}})
	require.NoError(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	r.addr = l.Addr().String()
	r.server = grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if r.stalled.Load() {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return next(ctx, req)
	}))
	healthpb.RegisterHealthServer(r.server, service)
	go func() { _ = r.server.Serve(l) }()
	t.Cleanup(r.server.Stop)
	return r
}

func dial(t *testing.T, target string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(target, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestCheckAndListFollowTheRegistry(t *testing.T) {
	r := start(t)
	client := healthpb.NewHealthClient(dial(t, r.addr))
	serving := func() (names []string) {
		list, err := client.List(t.Context(), new(healthpb.HealthListRequest))
		require.NoError(t, err)
		require.Len(t, list.Statuses, 6)
		for name, listed := range list.Statuses {
			resp, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: name})
			require.NoError(t, err)
			require.Equal(t, listed.Status, resp.Status)
			if resp.Status == healthpb.HealthCheckResponse_SERVING {
				names = append(names, name)
			}
		}
		return names
	}
	assert.ElementsMatch(t, []string{"", "readiness", "liveness", "startup", "Orders", "All"}, serving())
	r.search.Shut(health.ErrClosed) // another registry's, not ours
	assert.ElementsMatch(t, []string{"liveness", "startup", "Orders"}, serving())
	require.NoError(t, r.reg.Register(health.Check{Name: "boot", Checker: new(health.Gate), Probes: health.Startup}))
	assert.ElementsMatch(t, []string{"liveness", "startup"}, serving())
	r.reg.Unregister("boot")
	r.db.Shut(nil)
	assert.ElementsMatch(t, []string{"liveness", "startup"}, serving())
	r.db.Open()
	require.NoError(t, r.reg.Register(health.Check{Name: "loop", Checker: new(health.Gate), Probes: health.Liveness}))
	assert.ElementsMatch(t, []string{"startup"}, serving())

	_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "typo"})
	assert.Equal(t, codes.NotFound, status.Code(err))
}

func TestStreamsSeeDrainAndDoNotBlockGracefulStop(t *testing.T) {
	r := start(t)
	client := healthpb.NewHealthClient(dial(t, r.addr))
	watch := func(service string) func() string {
		stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{Service: service})
		require.NoError(t, err)
		return func() string {
			resp, err := stream.Recv()
			if err != nil {
				return status.Code(err).String()
			}
			return resp.Status.String()
		}
	}
	whole, orders, unknown := watch(""), watch("Orders"), watch("typo")
	assert.Equal(t, []string{"SERVING", "SERVING", "SERVICE_UNKNOWN"}, []string{whole(), orders(), unknown()})
	r.search.Shut(nil)
	assert.Equal(t, "NOT_SERVING", whole())
	r.reg.Drain()
	assert.Equal(t, "NOT_SERVING", orders(), "though readiness did not change")

	r.reg.Close()
	assert.Equal(t, "Unavailable", watch("")())
	r.server.GracefulStop()
	assert.Equal(t, []string{"Unavailable", "Unavailable", "Unavailable"}, []string{whole(), orders(), unknown()})
}

func TestClientSideHealthCheckingMovesTraffic(t *testing.T) {
	a, b := start(t), start(t)
	both := manual.NewBuilderWithScheme("both")
	both.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: a.addr}, {Addr: b.addr}}})
	client := healthpb.NewHealthClient(dial(t, "both:///", grpc.WithResolvers(both),
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}],"healthCheckConfig":{"serviceName":""}}`)))
	reaches := func(want ...*rig) func() bool {
		return func() bool {
			seen := map[string]bool{}
			for range 20 {
				var p peer.Peer
				_, err := client.Check(t.Context(), new(healthpb.HealthCheckRequest), grpc.Peer(&p))
				if !assert.NoError(t, err) {
					return false
				}
				seen[p.Addr.String()] = true
			}
			return len(seen) == len(want) && seen[want[0].addr]
		}
	}
	require.Eventually(t, reaches(a, b), time.Minute, time.Millisecond)
	a.db.Shut(nil)
	require.Eventually(t, reaches(b), time.Minute, time.Millisecond)
	a.db.Open()
	require.Eventually(t, reaches(a, b), time.Minute, time.Millisecond)
	b.reg.Drain()
	require.Eventually(t, reaches(a), time.Minute, time.Millisecond)
}

func TestTheCheckerConforms(t *testing.T) {
	r := start(t)
	conn := dial(t, r.addr)
	healthtest.Conform(t, healthtest.Subject{
		Checker: grpchealth.New(conn, grpchealth.Config{Service: "Orders"}),
		Break:   func() { r.db.Shut(nil) },
		Stall:   func() { r.stalled.Store(true) },
		Heal:    func() { r.db.Open(); r.stalled.Store(false) },
	})
	assert.Equal(t, codes.NotFound, status.Code(grpchealth.New(conn, grpchealth.Config{Service: "typo"}).Check(t.Context())))
}

func TestMistakesAreErrors(t *testing.T) {
	_, err := grpchealth.NewServer(healthtest.New(t), grpchealth.ServerConfig{Services: map[string][]string{"liveness": nil, "Orders": {"bd"}}})
	assert.ErrorContains(t, err, `"liveness" is taken`)
	assert.ErrorContains(t, err, `the check "bd", which is not registered`)
	_, err = grpchealth.NewServer(nil, grpchealth.ServerConfig{})
	assert.ErrorContains(t, err, "registry is nil")
	assert.ErrorContains(t, grpchealth.New((*grpc.ClientConn)(nil), grpchealth.Config{}).Validate(), "connection is nil")
}

func TestAServiceWaitsForStartupChecksAfterResume(t *testing.T) {
	var port, db healthtest.Fake
	reg := healthtest.New(t, health.Check{Name: "db", Checker: &db},
		health.Check{Name: "port", Checker: &port, Probes: health.Startup | health.Readiness, Grace: time.Hour})
	// A second server may give a name another meaning, and a name may be any text.
	for _, services := range []map[string][]string{{"Orders": {"port"}, "a/b c": {"db"}}, {"Orders": {"db"}}} {
		server, err := grpchealth.NewServer(reg, grpchealth.ServerConfig{Services: services})
		require.NoError(t, err)
		for _, result := range []error{errors.New("refused"), nil} {
			reg.Pause()
			port.Script(result)
			reg.Resume()
			require.NoError(t, reg.Refresh(t.Context()))
			require.Equal(t, result == nil, reg.IsReady())
			for service := range services {
				resp, err := server.Check(t.Context(), &healthpb.HealthCheckRequest{Service: service})
				require.NoError(t, err)
				assert.Equal(t, reg.IsReady(), resp.Status == healthpb.HealthCheckResponse_SERVING, service)
			}
		}
	}
}

func TestModelsComeAndGoUnderTheirRealNames(t *testing.T) {
	reg := healthtest.New(t)
	models, err := inference.New(reg, inference.Config{ReadyWithoutModels: true})
	require.NoError(t, err)
	service, err := grpchealth.NewServer(reg, grpchealth.ServerConfig{Directory: models})
	require.NoError(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(l) }()
	defer server.Stop()

	client, bert := healthpb.NewHealthClient(dial(t, l.Addr().String())), inference.Model{Name: "bert-base", Version: "2"}
	stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{Service: "bert-base"})
	require.NoError(t, err)
	for _, step := range []struct {
		do   func(inference.Model) error
		want string
	}{
		{func(inference.Model) error { return nil }, "SERVICE_UNKNOWN"}, {models.Declare, "NOT_SERVING"}, {models.Loaded, "SERVING"},
		{func(m inference.Model) error { return models.Failed(m, nil) }, "NOT_SERVING"}, {models.Unload, "SERVICE_UNKNOWN"},
		{models.Declare, "NOT_SERVING"}, {models.Loaded, "SERVING"}, {func(inference.Model) error { reg.Drain(); return nil }, "NOT_SERVING"},
	} {
		require.NoError(t, step.do(bert))
		resp, err := stream.Recv()
		require.NoError(t, err)
		require.Equal(t, step.want, resp.Status.String())

		resp, err = client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: "bert-base/versions/2"})
		list, listErr := client.List(t.Context(), new(healthpb.HealthListRequest))
		if require.NoError(t, listErr); step.want == "SERVICE_UNKNOWN" {
			assert.Equal(t, codes.NotFound, status.Code(err))
			assert.NotContains(t, list.Statuses, "bert-base")
		} else {
			assert.Equal(t, []string{step.want, step.want}, []string{resp.GetStatus().String(), list.Statuses["bert-base"].GetStatus().String()})
		}
	}
}

func TestAPoolProbesOverTheConnectionThatCallsUse(t *testing.T) {
	r, pool := start(t), grpchealth.NewPool(grpc.WithTransportCredentials(insecure.NewCredentials()))
	first, err := pool.Conn(r.addr)
	require.NoError(t, err)
	healthtest.Conform(t, healthtest.Subject{
		Checker: health.CheckerFunc(func(ctx context.Context) error { return pool.Probe(ctx, r.addr) }), Break: func() { r.db.Shut(nil) }, Heal: r.db.Open,
	})
	assert.Equal(t, connectivity.Ready, first.GetState())
	pool.Close()
	assert.Equal(t, connectivity.Shutdown, first.GetState())
	assert.ErrorIs(t, pool.Probe(t.Context(), r.addr), health.ErrClosed)
	assert.ErrorContains(t, grpchealth.NewPool().Probe(t.Context(), r.addr), "credentials")
}

func TestAPoolClosesAnIdleConnectionAndNoBusyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service, err := grpchealth.NewServer(healthtest.New(t), grpchealth.ServerConfig{})
		require.NoError(t, err)
		l, server := bufconn.Listen(1<<16), grpc.NewServer()
		healthpb.RegisterHealthServer(server, service)
		go func() { _ = server.Serve(l) }()
		defer server.Stop()
		pool := grpchealth.NewPool(grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }))
		defer pool.Close()

		idle, err := pool.Conn("idle:1")
		require.NoError(t, err)
		busy, err := pool.Conn("busy:1")
		require.NoError(t, err)
		_, err = healthpb.NewHealthClient(busy).Watch(t.Context(), new(healthpb.HealthCheckRequest))
		require.NoError(t, err)
		for range 300 {
			time.Sleep(time.Second)
			require.NoError(t, pool.Probe(t.Context(), "probed:1"))
		}
		assert.Equal(t, []connectivity.State{connectivity.Shutdown, connectivity.Ready}, []connectivity.State{idle.GetState(), busy.GetState()})
	})
}

// BenchmarkWatch opens a stream, and takes its first answer.
func BenchmarkWatch(b *testing.B) {
	for _, n := range []int{1, 2000} {
		b.Run(fmt.Sprint(n, " checks"), func(b *testing.B) {
			reg := healthtest.NewWith(b, health.Config{Logger: slog.New(slog.DiscardHandler)})
			for i := range n {
				require.NoError(b, reg.Register(health.Check{Name: fmt.Sprint("c", i), Mode: health.Off}))
			}
			service, err := grpchealth.NewServer(reg, grpchealth.ServerConfig{})
			require.NoError(b, err)
			for b.Loop() {
				require.ErrorIs(b, service.Watch(new(healthpb.HealthCheckRequest), hangsUp{}), io.EOF)
			}
		})
	}
}

type hangsUp struct{ healthpb.Health_WatchServer }

func (hangsUp) Send(*healthpb.HealthCheckResponse) error { return io.EOF }
func (hangsUp) Context() context.Context                 { return context.Background() }
