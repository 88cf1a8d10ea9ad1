package grpchealth

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/health/health"
	"github.com/health/health/internal/probemark"
	"github.com/health/health/traffic"
)

// This file counts a gRPC server's calls as traffic. A call's route is its method.

// UnaryInterceptor counts a server's unary calls in c. A panic and the codes Unknown, Internal,
// Unavailable, DataLoss and DeadlineExceeded are failures. Other errors are refusals, and probes are
// not counted. Make it the first interceptor, so that it sees what the others do. [Join] needs none.
func UnaryInterceptor(c *traffic.Checker) grpc.UnaryServerInterceptor {
	// The signature is gRPC's.
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if probemark.Is(methodAsRequest(info.FullMethod), nil) {
			return handler(ctx, req)
		}
		ctx, call := c.Begin(ctx, info.FullMethod, clientAddr(ctx))
		defer call.End(health.ErrPanic) // This counts only if the handler does not return.
		reply, err := handler(ctx, req)
		endCall(ctx, call, err)
		return reply, err
	}
}

// StreamInterceptor is [UnaryInterceptor] for streams, which never count as slow.
func StreamInterceptor(c *traffic.Checker) grpc.StreamServerInterceptor {
	// The signature is gRPC's.
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		if probemark.Is(methodAsRequest(info.FullMethod), nil) {
			return handler(server, stream)
		}
		ctx, call := c.Begin(stream.Context(), info.FullMethod, clientAddr(stream.Context()))
		defer call.End(health.ErrPanic) // This counts only if the handler does not return.
		call.Answering()
		err := handler(server, countedStream{stream, ctx})
		endCall(ctx, call, err)
		return err
	}
}

type countedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s countedStream) Context() context.Context { return s.ctx }

func methodAsRequest(method string) *http.Request {
	return &http.Request{Method: http.MethodPost, URL: &url.URL{Path: method}, ProtoMajor: 2, Body: http.NoBody}
}

func clientAddr(ctx context.Context) string {
	if p, known := peer.FromContext(ctx); known && p.Addr != nil {
		return p.Addr.String()
	}
	return ""
}

// endCall counts a call whose handler has just returned.
func endCall(ctx context.Context, call *traffic.Request, err error) {
	if ctx.Err() != nil {
		call.End(err) // It finds that the client has left, whatever the code.
		return
	}
	endWithCode(call, status.Code(err))
}

func endWithCode(call *traffic.Request, code codes.Code) {
	switch code {
	case codes.OK:
		call.End(nil)
	case codes.Canceled:
		call.End(context.Canceled)
	case codes.Unknown, codes.Internal, codes.Unavailable, codes.DataLoss, codes.DeadlineExceeded:
		call.Fail(code.String())
	default:
		call.Refuse(code.String())
	}
}

// countingOptions count the calls of a server whose interceptors are not ours to order. One that is
// set with grpc.UnaryInterceptor runs outside all others, so only a stats handler sees what it does.
func countingOptions(c *traffic.Checker, isProbe func(*http.Request) bool) []grpc.ServerOption {
	// By the time that the stats handler hears of the end, the call's context has ended in any case.
	// So these two look, as the handler returns, whether the client is still there.
	unary := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		defer endIfClientHasLeft(ctx)
		return handler(ctx, req)
	}
	stream := func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		defer endIfClientHasLeft(stream.Context())
		return handler(server, stream)
	}
	return []grpc.ServerOption{
		grpc.StatsHandler(callCounter{c, isProbe}),
		grpc.ChainUnaryInterceptor(unary),
		grpc.ChainStreamInterceptor(stream),
	}
}

func endIfClientHasLeft(ctx context.Context) {
	if c, counted := ctx.Value(countedCallKey{}).(*countedCall); counted && c.Err() != nil {
		if begun := c.begun.Load(); begun != nil {
			begun.call.End(context.Canceled)
		}
	}
}

type callCounter struct {
	checker *traffic.Checker
	isProbe func(*http.Request) bool
}

// A countedCall is a call's context. Counting begins only once gRPC has found the method, since it
// reports no end for one that is unknown.
type countedCall struct {
	context.Context
	method string
	begun  atomic.Pointer[begunCall]
}

type begunCall struct {
	ctx  context.Context
	call *traffic.Request
}

type countedCallKey struct{}

func (c *countedCall) Value(key any) any { // The signature is Context's.
	if key == (countedCallKey{}) {
		return c
	}
	if begun := c.begun.Load(); begun != nil {
		return begun.ctx.Value(key) // This lets traffic.Ignore find the call.
	}
	return c.Context.Value(key)
}

func (h callCounter) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	if h.isProbe(methodAsRequest(info.FullMethodName)) {
		return ctx
	}
	return &countedCall{Context: ctx, method: info.FullMethodName}
}

func (h callCounter) HandleRPC(ctx context.Context, event stats.RPCStats) {
	c, counted := ctx.Value(countedCallKey{}).(*countedCall)
	if !counted {
		return
	}
	begun := c.begun.Load()
	switch event := event.(type) {
	case *stats.Begin:
		call := h.begin(c)
		if event.IsClientStream || event.IsServerStream {
			call.Answering()
		}
	case *stats.OutPayload:
		if begun != nil {
			begun.call.Answering()
		}
	case *stats.OutTrailer:
		if begun == nil {
			h.begin(c).Refuse(codes.Unimplemented.String())
		}
	case *stats.End:
		if begun == nil {
			return
		}
		if c.Err() == context.DeadlineExceeded { //nolint:errorlint // A context returns it as it is.
			begun.call.End(event.Error)
		}
		endWithCode(begun.call, status.Code(event.Error))
	}
}

func (h callCounter) begin(c *countedCall) *traffic.Request {
	ctx, call := h.checker.Begin(c.Context, c.method, clientAddr(c.Context))
	c.begun.Store(&begunCall{ctx, call})
	return call
}

func (callCounter) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (callCounter) HandleConn(context.Context, stats.ConnStats)                       {}
