// Package grpchealth serves grpc.health.v1 from a registry, and checks an
// upstream that serves it.
package grpchealth

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// ServerConfig configures [NewServer]. The zero value serves the probes alone.
type ServerConfig struct {
	// Services maps further service names to checks, which must be registered
	// already. Each becomes a [health.Group], and is SERVING while that is ready.
	// A name with no checks follows readiness.
	Services map[string][]string

	// Directory has services that come and go, such as the models of an
	// inference.Server. The names above win over its own. Nil means none.
	Directory Directory
}

// A Directory knows services that come and go. It must be safe for concurrent use.
type Directory interface {
	Serving(name string) (serving, known bool)
	Services() []string       // for List
	Changed() <-chan struct{} // closed at the next change, other than the registry's own
}

// NewServer returns the health service, to be registered with
// grpc_health_v1.RegisterHealthServer. The names "" and "readiness", "liveness"
// and "startup" are the probes.
//
// An open Watch holds up GracefulStop until the registry is closed, which ends
// every stream. Package drain sees to that.
func NewServer(reg *health.Registry, cfg ServerConfig) (healthpb.HealthServer, error) {
	if reg == nil {
		return nil, errors.New("grpchealth: the registry is nil")
	}
	s := &server{reg: reg, serving: map[string]func() bool{
		"": reg.IsReady, "readiness": reg.IsReady, "liveness": reg.IsLive, "startup": reg.IsStarted,
	}, groups: map[string]*health.Group{}}
	if !checkkit.IsNil(cfg.Directory) {
		s.directory = cfg.Directory
	}
	var errs []error
	for _, service := range slices.Sorted(maps.Keys(cfg.Services)) {
		if s.serving[service] != nil {
			errs = append(errs, fmt.Errorf("grpchealth: the service name %q is taken by a probe", service))
		}
		for _, check := range cfg.Services[service] {
			if _, ok := reg.Result(check); !ok {
				errs = append(errs, fmt.Errorf("grpchealth: service %q needs the check %q, which is not registered", service, check))
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	for service, checks := range cfg.Services {
		if s.serving[service] = reg.IsReady; len(checks) == 0 {
			continue
		}
		group, err := groupFor(reg, service, checks)
		if err != nil {
			return nil, fmt.Errorf("grpchealth: service %q: %w", service, err)
		}
		s.serving[service], s.groups[service] = group.IsReady, group
	}
	return s, nil
}

type server struct {
	healthpb.UnimplementedHealthServer
	reg       *health.Registry
	serving   map[string]func() bool
	groups    map[string]*health.Group
	directory Directory // nil if there is none
}

// groupFor names a service's group after it. If a group cannot have that name,
// or another has it, the name is made of a hash.
func groupFor(reg *health.Registry, service string, checks []string) (*health.Group, error) {
	if group, err := reg.Group(service, checks...); err == nil {
		return group, nil
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", service, checks))
	return reg.Group(fmt.Sprintf("grpc.%x", sum[:6]), checks...)
}

func (s *server) answer(service string) *healthpb.HealthCheckResponse {
	var serving, known bool
	if ask := s.serving[service]; ask != nil {
		serving, known = ask(), true
	} else if s.directory != nil {
		serving, known = s.directory.Serving(service)
	}
	switch {
	case serving:
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}
	case known:
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVICE_UNKNOWN}
}

func (s *server) Check(_ context.Context, req *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	resp := s.answer(req.GetService())
	if resp.Status == healthpb.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Error(codes.NotFound, "unknown service "+checkkit.Quote(req.GetService()))
	}
	return resp, nil
}

func (s *server) List(context.Context, *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	services := slices.Collect(maps.Keys(s.serving))
	if s.directory != nil {
		services = append(services, s.directory.Services()...)
	}
	statuses := make(map[string]*healthpb.HealthCheckResponse, len(services))
	for _, service := range services {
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
	spared := mustNotHear(stream.Context())
	for {
		var listed <-chan struct{}
		if s.directory != nil && s.serving[req.GetService()] == nil {
			listed = s.directory.Changed()
		}
		changed, isLast := s.reg.Changed(), s.reg.IsClosed()
		resp := s.answer(req.GetService())
		if resp.Status == healthpb.HealthCheckResponse_NOT_SERVING && spared() && s.onlyDrains(req.GetService(), last.GetStatus()) {
			resp.Status = healthpb.HealthCheckResponse_SERVING
		}
		if resp.Status != last.GetStatus() {
			if err := stream.Send(resp); err != nil {
				return err
			}
			last = resp
		}
		if isLast {
			return closed
		}
		select {
		case <-changed:
		case <-listed:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

// onlyDrains reports whether nothing but a drain is known to hold a service back.
// told is what its watcher has last heard.
func (s *server) onlyDrains(service string, told healthpb.HealthCheckResponse_ServingStatus) bool {
	// A directory does not say why.
	if told != healthpb.HealthCheckResponse_SERVING && (told != healthpb.HealthCheckResponse_UNKNOWN || s.serving[service] == nil) {
		return false
	}
	var err error
	if group := s.groups[service]; group != nil {
		err = group.Err()
	} else {
		err = s.reg.Err(health.Readiness)
	}
	var causes interface{ WrappedErrors() []error }
	return errors.As(err, &causes) && len(causes.WrappedErrors()) == 1 && !s.reg.IsClosed()
}
