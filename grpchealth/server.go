// Package grpchealth serves grpc.health.v1 from a registry, and checks an
// upstream that serves it.
package grpchealth

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/health/health"
	"github.com/health/health/internal/safetext"
)

// ServerConfig configures [NewServer]. The zero value serves the probes alone.
type ServerConfig struct {
	// Services maps further service names to checks, which must be registered
	// already. Such a service is SERVING while the registry is started, live and
	// not draining, and each of its enforced checks is Pass or Warn. A name with
	// no checks follows readiness.
	Services map[string][]string
}

// NewServer returns the health service, to be registered with
// grpc_health_v1.RegisterHealthServer. The names "" and "readiness", "liveness"
// and "startup" are the probes.
//
// An open Watch holds up GracefulStop, so close the registry first: that ends
// every stream. Package drain does.
func NewServer(reg *health.Registry, cfg ServerConfig) (healthpb.HealthServer, error) {
	if reg == nil {
		return nil, errors.New("grpchealth: the registry is nil")
	}
	s := &server{reg: reg, serving: map[string]func() bool{
		"": reg.IsReady, "readiness": reg.IsReady, "liveness": reg.IsLive, "startup": reg.IsStarted,
	}}
	var errs []error
	for _, service := range slices.Sorted(maps.Keys(cfg.Services)) {
		checks := slices.Clone(cfg.Services[service])
		if s.serving[service] != nil {
			errs = append(errs, fmt.Errorf("grpchealth: the service name %q is taken by a probe", service))
		}
		for _, check := range checks {
			if _, ok := reg.Result(check); !ok {
				errs = append(errs, fmt.Errorf("grpchealth: service %q needs the check %q, which is not registered", service, check))
			}
		}
		s.serving[service] = func() bool { return s.allPass(checks) }
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return s, nil
}

type server struct {
	healthpb.UnimplementedHealthServer
	reg     *health.Registry
	serving map[string]func() bool
}

func (s *server) allPass(checks []string) bool {
	if !s.reg.IsReady() && (len(checks) == 0 || s.unfit()) {
		return false
	}
	for _, name := range checks {
		if res, ok := s.reg.Result(name); !ok || holdsBack(res) {
			return false
		}
	}
	return true
}

// unfit reports whether the reason for being unready applies to every service.
func (s *server) unfit() bool {
	starting := func(res health.Result) bool { return res.Probes == health.Startup && holdsBack(res) }
	return !s.reg.IsStarted() || !s.reg.IsLive() || s.reg.IsDraining() ||
		slices.ContainsFunc(s.reg.Report(health.Startup).Checks, starting) // as after Resume
}

func holdsBack(res health.Result) bool {
	return res.Mode == health.Enforce && res.Status != health.Pass && res.Status != health.Warn
}

func (s *server) answer(service string) *healthpb.HealthCheckResponse {
	resp := &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}
	if serving := s.serving[service]; serving == nil {
		resp.Status = healthpb.HealthCheckResponse_SERVICE_UNKNOWN
	} else if serving() {
		resp.Status = healthpb.HealthCheckResponse_SERVING
	}
	return resp
}

func (s *server) Check(_ context.Context, req *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if s.serving[req.GetService()] == nil {
		return nil, status.Error(codes.NotFound, "unknown service "+safetext.Quote(req.GetService()))
	}
	return s.answer(req.GetService()), nil
}

func (s *server) List(context.Context, *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	statuses := make(map[string]*healthpb.HealthCheckResponse, len(s.serving))
	for service := range s.serving {
		statuses[service] = s.answer(service)
	}
	return &healthpb.HealthListResponse{Statuses: statuses}, nil
}

func (s *server) Watch(req *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	closed := status.Error(codes.Unavailable, "the server is shutting down")
	// A client that got a message before the error would call again without a pause.
	if s.reg.IsClosed() {
		return closed
	}
	var last *healthpb.HealthCheckResponse
	for range s.reg.Watch(stream.Context()) {
		if resp := s.answer(req.GetService()); resp.Status != last.GetStatus() {
			if err := stream.Send(resp); err != nil {
				return err
			}
			last = resp
		}
	}
	if err := stream.Context().Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	return closed
}
