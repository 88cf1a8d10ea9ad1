package grpchealth

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/drain"
	"github.com/health/health/traffic"
)

// A Service is what [Join] needs of a *service.Service. It is an interface so that a program
// that only checks an upstream does not link that package.
type Service interface {
	Registry() *health.Registry
	Drainer() *drain.Drainer
	Traffic() *traffic.Checker
	Serve(addr string, server interface {
		Serve(net.Listener) error
		drain.Server
	})
}

// Join returns a gRPC server that svc serves at addr and drains. It has the health service, its
// calls count as svc's traffic, and its clients are sent away when the replica has left. Register
// your services on it before svc.Run, which returns any mistake in cfg. Your interceptors get the
// health calls too, so let those pass.
//
// Give credentials in [ServerConfig.Creds]. A [grpc.Creds] among opts takes their place, and then
// clients can be moved only by closing their connections, which is done only if calls fail here.
func Join(svc Service, addr string, cfg ServerConfig, opts ...grpc.ServerOption) *grpc.Server {
	clients := &tracker{drainer: svc.Drainer(), sockets: newSockets()}
	clients.onUnmovable = sync.OnceFunc(func() { warnOfOwnCreds(svc.Registry(), addr) })
	counting := countingOptions(svc.Traffic(), svc.Drainer().IsProbe)
	server := grpc.NewServer(slices.Concat(clients.options(cfg.Creds), counting, opts)...)

	answers, err := NewServer(svc.Registry(), ServerConfig{Services: withTraffic(cfg.Services), Directory: cfg.Directory})
	if err == nil {
		healthpb.RegisterHealthServer(server, answers)
	}
	if cfg.Creds != nil && checkkit.IsNil(cfg.Creds) {
		err = errors.Join(err, errors.New("grpchealth: ServerConfig.Creds holds a nil pointer"))
	}
	svc.Serve(addr, joined{server, clients.sockets, err})
	return server
}

// withTraffic adds the check of real requests to each service that names its checks. A replica
// whose calls fail serves none of them.
func withTraffic(services map[string][]string) map[string][]string {
	services = maps.Clone(services)
	for name, checks := range services {
		if len(checks) > 0 {
			services[name] = append(slices.Clone(checks), "traffic")
		}
	}
	return services
}

func warnOfOwnCreds(reg *health.Registry, addr string) {
	checkkit.Go(func() error { // The log's handler may block or panic.
		reg.Logger().Warn("health gRPC: with grpc.Creds among Join's options, clients stay in maintenance, "+
			"and are cut off when calls fail; give the credentials in ServerConfig.Creds instead", "addr", addr)
		return nil
	}, func(error) {})
}

// joined is a gRPC server as a service runs it.
type joined struct {
	server  *grpc.Server
	sockets *sockets
	mistake error
}

func (j joined) Validate() error                    { return j.mistake }
func (j joined) Serve(l net.Listener) error         { return j.server.Serve(notingListener{l, j.sockets}) }
func (j joined) Shutdown(ctx context.Context) error { return stop(ctx, j.server) }
