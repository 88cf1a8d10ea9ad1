package grpchealth

import (
	"context"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/health/health"
	"github.com/health/health/internal/probemark"
	"github.com/health/health/traffic"
)

// UnaryInterceptor counts a server's unary calls in c. A panic, a hang and the codes Unknown,
// Internal, Unavailable, DataLoss and DeadlineExceeded are failures. Other errors and probes are
// not counted. A handler that passes on an upstream's failure calls [traffic.Ignore].
func UnaryInterceptor(c *traffic.Checker) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) { // the signature is gRPC's
		if isProbe(info.FullMethod) {
			return handler(ctx, req)
		}
		ctx, call := c.Begin(ctx)
		outcome := health.ErrPanic
		defer func() { end(ctx, call, outcome) }()
		reply, outcome = handler(ctx, req)
		return reply, outcome
	}
}

// StreamInterceptor is [UnaryInterceptor] for streams, which never count as hanging.
func StreamInterceptor(c *traffic.Checker) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error { // the signature is gRPC's
		if isProbe(info.FullMethod) {
			return handler(server, stream)
		}
		ctx, call := c.Begin(stream.Context())
		call.Answering()
		outcome := health.ErrPanic
		defer func() { end(ctx, call, outcome) }()
		outcome = handler(server, countedStream{stream, ctx})
		return outcome
	}
}

type countedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s countedStream) Context() context.Context { return s.ctx }

func isProbe(method string) bool {
	return probemark.Is(&http.Request{Method: http.MethodPost, URL: &url.URL{Path: method}}, nil)
}

func end(ctx context.Context, call *traffic.Request, err error) {
	call.Answering() // a client that has given up counts, whatever the code
	if err != nil && !isOwnFault(status.Code(err)) {
		traffic.Ignore(ctx)
	}
	call.End(err)
}

func isOwnFault(code codes.Code) bool {
	return code == codes.Unknown || code == codes.Internal || code == codes.Unavailable || code == codes.DataLoss || code == codes.DeadlineExceeded
}
