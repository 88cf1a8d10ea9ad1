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
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// ServerConfig configures [Join] and [NewServer]. The zero value serves the probes alone.
type ServerConfig struct {
	// Services maps further service names to checks, which must be registered
	// already. Each becomes a [health.Group], and is SERVING while that is ready.
	// A name with no checks follows readiness.
	Services map[string][]string

	// Directory has services that come and go, such as the models of an
	// inference.Server. The names above win over its own. Nil means none.
	Directory Directory

	// Creds are the credentials of the server that Join makes, in place of a grpc.Creds among
	// its options. Nil means plain text. NewServer makes no such server, and refuses them.
	Creds credentials.TransportCredentials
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
	if cfg.Creds != nil {
		return nil, errors.New("grpchealth: ServerConfig.Creds is only for Join, and would not secure your server: " +
			"give the credentials to ServerOptions")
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

// stillServedKey is the trailer of a NOT_SERVING which says only that this replica is leaving on
// purpose. The caller's connection is still served, so its calls lose nothing.
const stillServedKey = "health-still-served"

func (s *server) Check(ctx context.Context, req *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	present := s.statusOf(req.GetService())
	if present == statusNoService {
		return nil, status.Error(codes.NotFound, "unknown service "+checkkit.Quote(req.GetService()))
	}
	if present == statusNotServing && s.stillServes(clientOf(ctx), req.GetService()) {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(stillServedKey, "true")) // It fails only if the call has ended.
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

// withheldFor is how long Watch keeps news from a client before it asks again whether it must.
const withheldFor = time.Second

func (s *server) Watch(req *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	closed := status.Error(codes.Unavailable, "the server is shutting down")
	// A client that got a message before the error would call again without a pause.
	if s.reg.IsClosed() {
		return closed
	}
	service := req.GetService()
	c := clientOf(stream.Context())
	cameLate := c.awaitsGoAway() // A balancer has sent it here although the replica is leaving.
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
		var lookAgain <-chan time.Time
		if present == statusNotServing && c.awaitsGoAway() && s.onlyLeaves(service, told) {
			// A client that heard this before its GOAWAY would fail its calls, and look for no other server.
			if cameLate || c.called.Load() {
				present = statusServing
				lookAgain = time.After(withheldFor)
			} else if c.movable != nil {
				c.goAway() // It may only watch, and so hears at once. But it may also have calls to make later.
			}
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
		case <-lookAgain:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

// stillServes reports whether a service that is not SERVING goes on serving a client's calls.
func (s *server) stillServes(c *client, service string) bool {
	if !c.isServedWhileLeaving() {
		return false
	}
	// A drain closes the registry while the last calls are still answered.
	return s.reg.IsClosed() || s.onlyLeaves(service, statusNone)
}

// onlyLeaves reports whether nothing but a drain or maintenance is known to hold a service back.
// told is what its watcher has last heard.
func (s *server) onlyLeaves(service string, told servingStatus) bool {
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
	intended := 0
	if s.reg.IsDraining() {
		intended++
	}
	if s.reg.IsInMaintenance() {
		intended++
	}
	var causes interface{ WrappedErrors() []error }
	hasNoOtherCause := errors.As(err, &causes) && len(causes.WrappedErrors()) <= intended
	return hasNoOtherCause && !s.reg.IsClosed()
}
