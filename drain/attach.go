package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/health/health/internal/h2cwrap"
)

// This file lets a drainer see an HTTP server's requests and connections.

// Attach lets the drainer see a server's requests and connections. Call it once the
// server has all its fields, and before it serves. A second call does nothing.
//
// If the server's BaseContext ends as the drain begins, as the signal's context does,
// requests do not hear of that until just before Timeout. WebSockets, and requests that
// accept text/event-stream, hear of it when the servers stop.
func (d *Drainer) Attach(server *http.Server) {
	server.Handler = h2cwrap.Apply(server.Handler, func(handler http.Handler) http.Handler {
		if w, ok := handler.(*wrapper); ok && w.d == d {
			return handler
		}
		return d.Wrap(handler)
	})
	if _, again := d.attached.LoadOrStore(server, nil); again {
		return
	}
	d.postponeContexts(server)

	ownContext, ownState := server.ConnContext, server.ConnState
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if ownContext != nil {
			ctx = ownContext(ctx, conn)
		}
		return withClient(ctx, d.accept(server, conn))
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		d.clients.noteState(conn, state)
		if ownState != nil {
			ownState(conn, state)
		}
	}
	server.RegisterOnShutdown(func() { d.clients.refuseUnused(server, true) })
}

// ConnState is one half of Attach, for a framework that makes the server itself. It is
// for the field of that name, and lets the drainer see the connections.
func (d *Drainer) ConnState(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		d.accept(nil, conn)
	case http.StateActive:
		d.clients.noteAddr(conn)
	}
	d.clients.noteState(conn, state)
}

// Wrap is the other half of Attach. Shutdown waits for each of next's requests to return,
// also one that has hijacked its connection, as a WebSocket does. During Shutdown, and
// whenever the replica has left, it tells keep-alive clients to reconnect, which takes them elsewhere.
func (d *Drainer) Wrap(next http.Handler) http.Handler {
	d.wraps.Store(true)
	return &wrapper{d, next}
}

// reportUnattached logs and returns an error for each HTTP server whose requests the
// drainer cannot see. A server that only answers probes has none to see.
func (d *Drainer) reportUnattached(parts []Part) error {
	var errs []error
	for _, part := range parts {
		server, isHTTP := part.Server.(*http.Server)
		if !isHTTP || part.Stage == Probes || d.sees(server) {
			continue
		}
		err := fmt.Errorf("drain: %s is not attached, so it may lose requests: call Drainer.Attach before it serves", part.Name)
		d.log.Add(slog.LevelError, err.Error(), nil)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// sees reports whether a server has been given to Attach, or seems to have both of its halves.
func (d *Drainer) sees(server *http.Server) bool {
	_, attached := d.attached.Load(server)
	hasBothHalves := server.ConnState != nil && d.wraps.Load()
	return attached || hasBothHalves
}

// A requestKind holds what a drain needs to know of a request.
type requestKind struct {
	grpc    bool
	upgrade bool // It asks for another protocol, as a WebSocket does.
	toH2C   bool // That protocol is HTTP/2 in plain text.
	endless bool // It may have no end of its own.
}

func kindOf(req *http.Request) requestKind {
	upgrade := firstValue(req.Header["Upgrade"])
	return requestKind{
		grpc:    strings.HasPrefix(firstValue(req.Header["Content-Type"]), "application/grpc"),
		upgrade: upgrade != "",
		toH2C:   upgrade == "h2c",
		endless: upgrade != "" || strings.Contains(firstValue(req.Header["Accept"]), "text/event-stream"),
	}
}

// firstValue is cheaper than Header.Get, which spells the name anew for every request.
func firstValue(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

type wrapper struct {
	d    *Drainer
	next http.Handler
}

func (h *wrapper) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	d, kind := h.d, kindOf(req)

	// With x/net's h2c, a whole connection arrives as one request, and may carry any call.
	wholeConnection := req.Method == "PRI"
	mayBeGRPC := kind.grpc || wholeConnection || kind.toH2C
	if mayBeGRPC && !d.sawGRPC.Load() {
		d.sawGRPC.Store(true)
	}
	if wholeConnection {
		h.next.ServeHTTP(w, req)
		return
	}

	d.running.Add(1)
	defer d.leave()
	if !kind.endless {
		defer d.arrivals.noteDuration(time.Now())
	} else if !kind.toH2C { // An upgrade to h2c brings ordinary requests.
		var release func()
		req, release = d.endWhenStopping(req)
		defer release()
	}
	if began := d.began.Load(); began != nil {
		h.serveInDrain(w, req, kind, *began)
		return
	}
	if d.mover.watching.Load() && d.mover.moveClient(w, req, kind) {
		return
	}
	h.next.ServeHTTP(w, req)
}

func (h *wrapper) serveInDrain(w http.ResponseWriter, req *http.Request, kind requestKind, began time.Time) {
	d := h.d
	// Saying so in a response is safe. Closing an idle connection, as
	// SetKeepAlivesEnabled does, races with the client's next request.
	if !kind.upgrade && d.maySendAway(req, began) {
		w.Header().Set("Connection", "close")
	}
	if !d.restartsQuiet(req, kind) {
		h.next.ServeHTTP(w, req)
		return
	}
	v := d.arrivals.arrive(kind.endless)
	defer v.leave()
	v.ear.Serve(req.Context(), h.next, w, req, v)
}

// restartsQuiet reports whether a request shows that clients are still sent here.
func (d *Drainer) restartsQuiet(req *http.Request, kind requestKind) bool {
	if d.IsProbe(req) {
		return false
	}
	if kind.grpc && req.ProtoMajor == 2 {
		// A gRPC client keeps its connection until the server stops, and then moves without a loss.
		return d.arrivals.isNewClient(req.RemoteAddr)
	}
	return true
}

func (d *Drainer) leave() {
	if d.running.Add(-1) == 0 && d.HasBegun() {
		signal(d.idle)
	}
}

// maySendAway reports whether the response can end its connection without
// costing a request. In HTTP/2 that is a GOAWAY, which refuses the other requests
// that are on their way, and a proxy cannot send one again whose body it has
// passed on.
func (d *Drainer) maySendAway(req *http.Request, began time.Time) bool {
	if req.ProtoMajor < 2 {
		return true
	}
	if req.ContentLength != 0 {
		d.sawHTTP2Body.Store(true)
	}
	return !d.sawHTTP2Body.Load() && time.Since(began) >= d.cfg.Delay
}
