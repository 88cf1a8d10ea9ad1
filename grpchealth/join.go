package grpchealth

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/health/health/service"
)

// Join returns a gRPC server that svc serves at addr and drains. It has the health service, and
// its calls count as svc's traffic. Register your services on it before svc.Run, which returns
// any mistake in cfg. Your interceptors get the health calls too, so let those pass.
func Join(svc *service.Service, addr string, cfg ServerConfig, opts ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append([]grpc.ServerOption{
		DrainOption(svc.Drainer()),
		grpc.ConnectionTimeout(3 * time.Second), // until every handshake has ended, no client is told to leave
		grpc.ChainUnaryInterceptor(UnaryInterceptor(svc.Traffic())),
		grpc.ChainStreamInterceptor(StreamInterceptor(svc.Traffic())),
	}, opts...)...)
	cfg.Services = maps.Clone(cfg.Services)
	for name, checks := range cfg.Services {
		if len(checks) > 0 { // a replica whose calls fail serves none of them
			cfg.Services[name] = append(slices.Clone(checks), "traffic")
		}
	}
	answers, err := NewServer(svc.Registry(), cfg)
	if err == nil {
		healthpb.RegisterHealthServer(server, answers)
	}
	svc.Serve(addr, joined{server, err})
	return server
}

type joined struct {
	*grpc.Server
	mistake error
}

func (j joined) Validate() error                    { return j.mistake }
func (j joined) Shutdown(ctx context.Context) error { return stop(ctx, j.Server) }
