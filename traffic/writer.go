package traffic

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"time"
)

// This file is the ResponseWriter that a handler gets. It hides nothing that the server's own can do.

// setStatus is called before the header is written, and whenever it may have been.
func (x *exchange) setStatus(status int) {
	if x.status != 0 {
		return
	}
	x.status = status
	// http.MaxBytesReader tells the server to close the connection through a private method of
	// its writer, which no wrapper can pass on. This header has the same effect.
	if x.isHTTP1 && x.body.cutShort.Load() && status >= http.StatusBadRequest {
		x.Header().Set("Connection", "close")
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
	if x.written >= buffer {
		return
	}
	x.written += n
	if x.written >= buffer {
		x.request.Answering()
	}
}

func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		x.setStatus(status)
	}
	x.ResponseWriter.WriteHeader(status)
}

func (x *exchange) Write(p []byte) (int, error) {
	x.writes(len(p))
	if x.rpc != nil {
		x.rpc.write(p)
		x.rpc.clientSawEnd = x.rpc.hasEnded() && x.request.ctx.Err() == nil
	}
	return x.ResponseWriter.Write(p)
}

func (x *exchange) WriteString(s string) (int, error) {
	if x.rpc != nil {
		return x.Write([]byte(s))
	}
	x.writes(len(s))
	return io.WriteString(x.ResponseWriter, s)
}

// ReadFrom keeps sendfile in use. The server sends the header once it has the first 512 bytes, so
// those are copied apart: a source that stays silent has not begun an answer.
func (x *exchange) ReadFrom(src io.Reader) (int64, error) {
	const sniffed = 512
	to, canReadFrom := x.ResponseWriter.(io.ReaderFrom)
	if !canReadFrom || x.rpc != nil {
		return io.Copy(struct{ io.Writer }{x}, src)
	}
	first, err := to.ReadFrom(io.LimitReader(src, sniffed))
	if first > 0 {
		x.writes(int(first))
	}
	if err != nil || first < sniffed {
		return first, err
	}
	x.request.Answering()
	rest, err := to.ReadFrom(src)
	return first + rest, err
}

func (x *exchange) SetWriteDeadline(deadline time.Time) error {
	err := http.NewResponseController(x.ResponseWriter).SetWriteDeadline(deadline)
	if err == nil {
		x.writeDeadline = &deadline
	}
	return err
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
