package grpchealth

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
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
//
// One replica's answer is not the service's. So it also passes while a replica that is built on
// this package leaves on purpose, in a drain or for maintenance, and still serves the connection.
type Checker struct {
	conn grpc.ClientConnInterface
	cfg  Config

	// isOfOneReplica says that the question is whether this very replica wants new calls.
	isOfOneReplica bool
}

// New returns a checker that uses the application's own connection, and never
// closes it.
func New(conn grpc.ClientConnInterface, cfg Config) *Checker { return &Checker{conn: conn, cfg: cfg} }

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
	var answerer peer.Peer
	var trailer metadata.MD
	req := &healthpb.HealthCheckRequest{Service: c.cfg.Service}
	resp, err := healthpb.NewHealthClient(c.conn).Check(ctx, req, grpc.Peer(&answerer), grpc.Trailer(&trailer))
	var where string
	if answerer.Addr != nil {
		where = " (at " + answerer.Addr.String() + ")"
	}
	if err != nil {
		reason := reasonFor(status.Code(err))
		return health.WithReason(fmt.Errorf("gRPC health of %q: %w%s", c.cfg.Service, err, where), reason)
	}
	isStillServed := !c.isOfOneReplica && len(trailer.Get(stillServedKey)) > 0
	if resp.GetStatus() == statusServing || isStillServed {
		return nil
	}
	err = fmt.Errorf("gRPC health of %q is %v%s", c.cfg.Service, resp.GetStatus(), where)
	return health.WithReason(err, "not serving")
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
