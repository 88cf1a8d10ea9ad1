package grpchealth_test

import (
	"context"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/health/health/drain"
	"github.com/health/health/grpchealth"
	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

func TestAJoinedServerHasHealthTrafficAndADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := healthtest.Fleet(t, 1, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
			svc, desc := service.New(cfg), healthpb.Health_ServiceDesc
			desc.ServiceName = "shop"
			svc.Needs("db", new(healthtest.Fake))
			grpchealth.Join(svc, ":9090", grpchealth.ServerConfig{Services: map[string][]string{"shop": {"db"}}}).RegisterService(&desc, shop{serve: func(context.Context) error {
				time.Sleep(15 * time.Second)
				return assert.AnError
			}})
			return svc, nil
		})[0]
		conn, err := grpc.NewClient("passthrough::9090", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(r.Dial))
		require.NoError(t, err)
		defer func() { _ = conn.Close() }()
		resp, err := healthpb.NewHealthClient(conn).Check(t.Context(), new(healthpb.HealthCheckRequest))
		require.NoError(t, err)
		assert.Equal(t, "SERVING", resp.Status.String())

		call := func() {
			assert.ErrorContains(t, conn.Invoke(t.Context(), "/shop/Watch", new(healthpb.HealthCheckRequest), new(healthpb.HealthCheckResponse)), assert.AnError.Error())
		}
		for range 4 {
			call()
		}
		res, _ := r.Registry().Result("traffic")
		assert.Equal(t, "requests fail", res.Reason)
		assert.Len(t, r.Registry().GroupsOf("traffic"), 1)

		time.AfterFunc(time.Second, func() { assert.NoError(t, r.Stop()) })
		time.AfterFunc(14*time.Second, func() { status, _ := r.Get("/livez"); assert.Equal(t, 200, status) })
		call()
	})
}

func TestJoinsMistakesComeFromRun(t *testing.T) {
	svc := service.New(service.Config{})
	grpchealth.Join(svc, "127.0.0.1:0", grpchealth.ServerConfig{Services: map[string][]string{"shop": {"typo"}}})
	assert.ErrorContains(t, svc.Run(t.Context(), &http.Server{Addr: "127.0.0.1:0"}), "typo")
}

func TestACallThroughServeHTTPFinishesAtTheStop(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	svc := service.New(service.Config{
		Drain: drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond, Timeout: 10 * time.Second},
		Listen: func(addr string) (net.Listener, error) {
			if addr == "web" {
				return l, nil
			}
			return net.Listen("tcp", addr)
		},
	})
	ctx, signal := context.WithCancel(t.Context())
	desc := healthpb.Health_ServiceDesc
	desc.ServiceName = "shop"
	server := grpchealth.Join(svc, "127.0.0.1:0", grpchealth.ServerConfig{})
	server.RegisterService(&desc, shop{serve: func(ctx context.Context) error {
		signal()
		<-svc.Drainer().Stopping()
		select { // A gRPC server that stopped first would cut the call by now.
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		return nil
	}})
	web := &http.Server{Addr: "web", Handler: server, Protocols: new(http.Protocols)}
	web.Protocols.SetUnencryptedHTTP2(true)
	ended := make(chan error)
	go func() { ended <- svc.Run(ctx, web) }()

	conn, err := grpc.NewClient(l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	assert.NoError(t, invoke(conn, "/shop/Check"))
	assert.NoError(t, <-ended)
}
