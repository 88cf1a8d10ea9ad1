package traffic

import (
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/h2cwrap"
	"github.com/health/health/internal/probemark"
)

// This file counts an HTTP request as its client saw it.

// codeWriteTimeout is the code of an answer that came too late for the server to send it.
const codeWriteTimeout = "the server's WriteTimeout"

// Wrap counts next's requests. A 5xx and a panic are failures, and so is an answer after the server's
// WriteTimeout. For gRPC, gRPC-Web and Connect it goes by the call's own code. Probes are not counted,
// nor are clients that leave at once. The handler can do all that it could without Wrap.
func (c *Checker) Wrap(next http.Handler) http.Handler {
	return h2cwrap.Apply(next, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { c.serve(next, w, req) })
	})
}

func (c *Checker) serve(next http.Handler, w http.ResponseWriter, req *http.Request) {
	if probemark.Is(req, c.cfg.IsProbe) || req.Method == "PRI" {
		next.ServeHTTP(w, req)
		return
	}
	x := &exchange{ResponseWriter: w, next: next, isHTTP1: req.ProtoMajor < 2}
	x.request.route = routeSource{method: req.Method, path: req.URL.Path}
	x.request.addr = req.RemoteAddr
	if c.cfg.Route != nil {
		x.request.route.given = c.cfg.Route(req)
	}
	if isRPC(req) {
		x.rpc = new(rpcBody)
	}
	x.request.route.isCall = x.rpc != nil || isConnectUnary(req)
	x.request.begin(req.Context(), c.meter)

	// This does not recover, so that a panic keeps its stack.
	returned := false
	defer func() {
		now := c.meter.now()
		o := outcome{class: failed, code: codePanic}
		if returned {
			o = x.outcome(c.cfg.Fails, req, now)
		}
		x.request.finish(o, req.Pattern, now, x.clientLeftEarly())
	}()
	x.ear.Serve(&x.request.ctx, inside{x}, x.writer(), req, inside{x})
	x.setStatus(http.StatusOK)
	returned = true
}

// An exchange is all that Wrap allocates for a request. It is the handler's ResponseWriter.
type exchange struct {
	http.ResponseWriter
	request Request
	ear     probemark.Ear
	next    http.Handler
	body    body
	rpc     *rpcBody // It is nil for a plain request.
	isHTTP1 bool

	status  int
	written int

	// writeDeadline is the one that the handler has set, if it has. It may be the zero time.
	writeDeadline *time.Time
}

// outcome returns how a request whose handler has returned has ended.
func (x *exchange) outcome(fails func(int) bool, req *http.Request, now time.Duration) outcome {
	switch {
	case x.status == http.StatusNotImplemented && x.request.route.isCall:
		return outcome{class: refused, code: "unimplemented"} // So it is in the other protocols too.
	case fails(x.status):
		return outcome{class: failed, status: uint16(x.status)}
	case x.status != http.StatusSwitchingProtocols && x.missedWriteDeadline(req, now-x.request.began):
		return outcome{class: failed, code: codeWriteTimeout}
	case x.status >= http.StatusBadRequest:
		return outcome{class: refused, status: uint16(x.status)}
	case x.rpc != nil:
		return x.rpc.outcome(x.Header())
	default:
		return outcome{class: worked}
	}
}

// clientLeftEarly reports whether the client has left, and may not know how the request has ended.
func (x *exchange) clientLeftEarly() bool {
	if x.rpc != nil && x.rpc.clientSawEnd {
		return false
	}
	return x.request.ctx.Err() != nil
}

// missedWriteDeadline reports whether the server can no longer send the end of the answer.
func (x *exchange) missedWriteDeadline(req *http.Request, took time.Duration) bool {
	if x.writeDeadline != nil {
		return !x.writeDeadline.IsZero() && time.Now().After(*x.writeDeadline)
	}
	if took < time.Millisecond { // This spares quick requests the look at the server.
		return false
	}
	server, _ := req.Context().Value(http.ServerContextKey).(*http.Server)
	return server != nil && server.WriteTimeout > 0 && took > server.WriteTimeout
}

// inside has the methods that the handler is not to see.
type inside struct{ *exchange }

func (x inside) Probed() { x.request.drop() }

func (x inside) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Body != nil && req.Body != http.NoBody {
		x.body.ReadCloser, x.body.request = req.Body, &x.request
		req.Body = &x.body
	}
	x.next.ServeHTTP(w, req)
}

// A body stops the clock while the client sends, so that a slow upload is not slow here.
type body struct {
	io.ReadCloser
	request *Request

	// cutShort says that the last read was for less than its buffer holds, and got all that it asked
	// for. That is how http.MaxBytesReader finds a body that is too large.
	cutShort atomic.Bool
}

func (b *body) Read(p []byte) (int, error) {
	b.request.enter(receiving)
	n, err := b.ReadCloser.Read(p)
	b.cutShort.Store(n > 0 && n == len(p) && len(p) < cap(p))
	if err == nil || err == io.EOF {
		b.request.enter(waiting)
	}
	return n, err
}
