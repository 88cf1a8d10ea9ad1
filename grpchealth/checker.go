package grpchealth

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/health/health"
	"github.com/health/health/internal/validate"
)

// Config configures a [Checker]. The zero value works.
type Config struct {
	// Service is the name to ask about. Empty means the whole server.
	Service string
}

// A Checker passes while an upstream answers SERVING. status.Code finds the code
// of a call that failed.
type Checker struct {
	conn grpc.ClientConnInterface
	cfg  Config
}

// New returns a checker that uses the application's own connection, and never
// closes it.
func New(conn grpc.ClientConnInterface, cfg Config) *Checker { return &Checker{conn, cfg} }

// Validate reports a missing connection.
func (c *Checker) Validate() error {
	if validate.IsNil(c.conn) {
		return errors.New("grpchealth: the connection is nil")
	}
	return nil
}

// Check makes one call.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	resp, err := healthpb.NewHealthClient(c.conn).Check(ctx, &healthpb.HealthCheckRequest{Service: c.cfg.Service})
	if err != nil {
		return health.WithReason(fmt.Errorf("gRPC health of %q: %w", c.cfg.Service, err), reasonFor(status.Code(err)))
	}
	if resp.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		return health.WithReason(fmt.Errorf("gRPC health of %q is %v", c.cfg.Service, resp.GetStatus()), "not serving")
	}
	return nil
}

func reasonFor(code codes.Code) string {
	switch code {
	case codes.Unavailable:
		return "unreachable"
	case codes.DeadlineExceeded:
		return "timed out"
	case codes.Unauthenticated, codes.PermissionDenied:
		return "credentials refused"
	case codes.NotFound, codes.Unimplemented:
		return "unknown service"
	default:
		return "call failed"
	}
}
