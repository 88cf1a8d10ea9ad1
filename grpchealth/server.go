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
	s := &server{
		reg: reg,
		serving: map[string]func() bool{
			"":          reg.IsReady,
			"readiness": reg.IsReady,
			"liveness":  reg.IsLive,
			"startup":   reg.IsStarted,
		},
		groups: map[string]*health.Group{},
	}
	if !checkkit.IsNil(cfg.Directory) {
		s.directory = cfg.Directory
	}
	if err := s.validateServices(cfg.Services); err != nil {
		return nil, err
	}
	for service, checks := range cfg.Services {
		if len(checks) == 0 {
			s.serving[service] = reg.IsReady
			continue
		}
		group, err := groupFor(reg, service, checks)
		if err != nil {
			return nil, fmt.Errorf("grpchealth: service %q: %w", service, err)
		}
		s.serving[service] = group.IsReady
		s.groups[service] = group
	}
	return s, nil
}

// These are short names for the protocol's statuses.
const (
	statusNone       = healthpb.HealthCheckResponse_UNKNOWN // We never send it.
	statusServing    = healthpb.HealthCheckResponse_SERVING
	statusNotServing = healthpb.HealthCheckResponse_NOT_SERVING
	statusNoService  = healthpb.HealthCheckResponse_SERVICE_UNKNOWN
)

type servingStatus = healthpb.HealthCheckResponse_ServingStatus

type server struct {
	healthpb.UnimplementedHealthServer
	reg       *health.Registry
	serving   map[string]func() bool   // It has the probes, and the services of the configuration.
	groups    map[string]*health.Group // It has those services that name checks.
	directory Directory                // It is nil if there is none.
}

// validateServices reports every name that a probe has taken, and every check that is not registered.
func (s *server) validateServices(services map[string][]string) error {
	var errs []error
	for _, service := range slices.Sorted(maps.Keys(services)) {
		if s.serving[service] != nil {
			errs = append(errs, fmt.Errorf("grpchealth: the service name %q is taken by a probe", service))
		}
		for _, check := range services[service] {
			if _, ok := s.reg.Result(check); !ok {
				errs = append(errs, fmt.Errorf("grpchealth: service %q needs the check %q, which is not registered",
					service, check))
			}
		}
	}
	return errors.Join(errs...)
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

// statusOf returns a service's present status.
func (s *server) statusOf(service string) servingStatus {
	var serving, known bool
	if isServing := s.serving[service]; isServing != nil {
		known = true
		serving = isServing()
	} else if s.directory != nil {
		serving, known = s.directory.Serving(service)
	}
	switch {
	case serving:
		return statusServing
	case known:
		return statusNotServing
	}
	return statusNoService
}

func (s *server) Check(_ context.Context, req *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	present := s.statusOf(req.GetService())
	if present == statusNoService {
		return nil, status.Error(codes.NotFound, "unknown service "+checkkit.Quote(req.GetService()))
	}
	return &healthpb.HealthCheckResponse{Status: present}, nil
}

func (s *server) List(context.Context, *healthpb.HealthListRequest) (*healthpb.HealthListResponse, error) {
	services := slices.Collect(maps.Keys(s.serving))
	if s.directory != nil {
		services = append(services, s.directory.Services()...)
	}
	statuses := make(map[string]*healthpb.HealthCheckResponse, len(services))
	for _, service := range services {
		statuses[service] = &healthpb.HealthCheckResponse{Status: s.statusOf(service)}
	}
	return &healthpb.HealthListResponse{Statuses: statuses}, nil
}

func (s *server) Watch(req *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	closed := status.Error(codes.Unavailable, "the server is shutting down")
	// A client that got a message before the error would call again without a pause.
	if s.reg.IsClosed() {
		return closed
	}
	service := req.GetService()
	mustNotHearOfDrain := mustNotHear(stream.Context())
	told := statusNone
	for {
		// The channels are taken before the status is read, so that no change is missed.
		var directoryChanged <-chan struct{}
		if s.directory != nil && s.serving[service] == nil {
			directoryChanged = s.directory.Changed()
		}
		changed := s.reg.Changed()
		isLast := s.reg.IsClosed()

		present := s.statusOf(service)
		if present == statusNotServing && mustNotHearOfDrain() && s.onlyDrains(service, told) {
			present = statusServing
		}
		if present != told {
			if err := stream.Send(&healthpb.HealthCheckResponse{Status: present}); err != nil {
				return err
			}
			told = present
		}
		if isLast {
			return closed
		}
		select {
		case <-changed:
		case <-directoryChanged:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

// onlyDrains reports whether nothing but a drain is known to hold a service back.
// told is what its watcher has last heard.
func (s *server) onlyDrains(service string, told servingStatus) bool {
	// A directory does not say why a service is held back. So for one of its services,
	// the watcher must have heard that it was serving.
	isNewWatchOfOurs := told == statusNone && s.serving[service] != nil
	if told != statusServing && !isNewWatchOfOurs {
		return false
	}
	var err error
	if group := s.groups[service]; group != nil {
		err = group.Err()
	} else {
		err = s.reg.Err(health.Readiness)
	}
	var causes interface{ WrappedErrors() []error }
	hasOneCause := errors.As(err, &causes) && len(causes.WrappedErrors()) == 1
	return hasOneCause && !s.reg.IsClosed()
}
