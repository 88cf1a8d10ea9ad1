package traffic

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/health/health"
	"github.com/health/health/internal/probemark"
)

var errStatus = errors.New("the status is a failure's")

// Wrap counts next's requests. A 5xx, a panic and a hang are failures. A 4xx, a probe and a
// client that leaves at once are not counted; nor is gRPC, whose status is not HTTP's: see
// package grpchealth. The handler can do all that it could without Wrap.
func (c *Checker) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if probemark.Is(req, nil) || req.Method == "PRI" || req.ProtoMajor == 2 && strings.HasPrefix(req.Header.Get("Content-Type"), "application/grpc") {
			next.ServeHTTP(w, req)
			return
		}
		x := &exchange{ResponseWriter: w, next: next}
		x.request.begin(req.Context(), c)
		outcome := health.ErrPanic
		defer func() { x.request.End(outcome) }() // without recover, so that a panic keeps its stack
		x.ear.Serve(&x.request.ctx, inside{x}, x.writer(), req, inside{x})
		x.request.Answering()
		switch x.setStatus(http.StatusOK); {
		case c.cfg.Fails(x.status):
			outcome = errStatus
		case x.status >= http.StatusBadRequest:
			x.request.finish()
		default:
			outcome = nil
		}
	})
}

// An exchange is all that Wrap allocates for a request. It is the handler's ResponseWriter.
type exchange struct {
	http.ResponseWriter
	request Request
	ear     probemark.Ear
	next    http.Handler
	body    body
	status  int
	written int
}

// inside has the methods that the handler is not to see.
type inside struct{ *exchange }

func (x inside) Probed() { x.request.finish() }

func (x inside) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Body != nil && req.Body != http.NoBody {
		x.body, req.Body = body{req.Body, &x.request}, &x.body
	}
	x.next.ServeHTTP(w, req)
}

// A body stops the clock while the client sends, so that a slow upload is no hang.
type body struct {
	io.ReadCloser
	request *Request
}

func (b *body) Read(p []byte) (int, error) {
	b.request.receive()
	n, err := b.ReadCloser.Read(p)
	if err == nil || err == io.EOF {
		b.request.wait()
	}
	return n, err
}

func (x *exchange) setStatus(status int) {
	if x.status == 0 {
		x.status = status
	}
}

func (x *exchange) answer(status int) {
	x.setStatus(status)
	x.request.Answering()
}

// writes notes n more bytes. The client hears nothing until the server's buffer is full.
func (x *exchange) writes(n int) {
	const buffer = 4 << 10
	x.setStatus(http.StatusOK)
	if x.written < buffer {
		if x.written += n; x.written >= buffer {
			x.request.Answering()
		}
	}
}

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) WriteHeader(status int) {
	x.ResponseWriter.WriteHeader(status)
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		x.setStatus(status)
	}
}

func (x *exchange) Write(p []byte) (int, error) {
	x.writes(len(p))
	return x.ResponseWriter.Write(p)
}

func (x *exchange) WriteString(s string) (int, error) {
	x.writes(len(s))
	return io.WriteString(x.ResponseWriter, s)
}

// ReadFrom keeps sendfile in use. If it sends nothing, the status is still open.
func (x *exchange) ReadFrom(src io.Reader) (n int64, err error) {
	x.request.Answering()
	if to, ok := x.ResponseWriter.(io.ReaderFrom); ok {
		n, err = to.ReadFrom(src)
	} else {
		n, err = io.Copy(x.ResponseWriter, src)
	}
	if n > 0 {
		x.answer(http.StatusOK)
	}
	return n, err
}

func (x *exchange) FlushError() error {
	err := http.NewResponseController(x.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		x.answer(http.StatusOK)
	}
	return err
}

func (x *exchange) Push(target string, opts *http.PushOptions) error {
	if pusher, ok := x.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, opts)
	}
	return http.ErrNotSupported
}

// CloseNotify is there for routers that assert it without looking, as gin does.
func (x *exchange) CloseNotify() <-chan bool {
	if notifier, ok := x.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}

// Handlers find out by a type assertion whether they can flush and hijack, so there is a type
// for each answer. Each is one pointer, which needs no allocation.
type (
	flusher         struct{ *exchange }
	hijacker        struct{ *exchange }
	flusherHijacker struct{ hijacker }
)

func (w flusher) Flush()         { _ = w.FlushError() }
func (w flusherHijacker) Flush() { _ = w.FlushError() }

func (w hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.answer(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (x *exchange) writer() http.ResponseWriter {
	_, flushes := x.ResponseWriter.(http.Flusher)
	switch hijacks := canHijack(x.ResponseWriter); {
	case flushes && hijacks:
		return flusherHijacker{hijacker{x}}
	case flushes:
		return flusher{x}
	case hijacks:
		return hijacker{x}
	}
	return x
}

// canHijack looks as far as a ResponseController does, which would otherwise hijack unseen.
func canHijack(w http.ResponseWriter) bool {
	for {
		switch t := w.(type) {
		case http.Hijacker:
			return true
		case interface{ Unwrap() http.ResponseWriter }:
			w = t.Unwrap()
		default:
			return false
		}
	}
}
