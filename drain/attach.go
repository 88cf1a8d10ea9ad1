package drain

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

// This file lets a drainer see an HTTP server's requests and connections.

// Attach lets the drainer see a server's requests and connections. Call it once the
// server has its Handler and any ConnState, and before it serves. A second call does
// nothing.
func (d *Drainer) Attach(server *http.Server) {
	if w, ok := server.Handler.(*wrapper); !ok || w.d != d {
		server.Handler = d.Wrap(cmp.Or[http.Handler](server.Handler, http.DefaultServeMux))
	}
	if _, again := d.attached.LoadOrStore(server, nil); again {
		return
	}
	spare, own := new(spareConns), server.ConnState
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if spare.note(conn, state); own != nil {
			own(conn, state)
		}
	}
	server.RegisterOnShutdown(func() { spare.setClosing(true) })
}

// ConnState is one half of Attach, for a framework that makes the server itself. It is
// for the field of that name, and lets Shutdown close the connections that have not
// carried a request.
func (d *Drainer) ConnState(conn net.Conn, state http.ConnState) { d.spare.note(conn, state) }

// Wrap is the other half of Attach. Shutdown waits for each of next's requests to return,
// also one that has hijacked its connection, as a WebSocket does. During Shutdown it
// tells keep-alive clients to reconnect, which takes them elsewhere.
func (d *Drainer) Wrap(next http.Handler) http.Handler {
	d.wraps.Store(true)
	return &wrapper{d, next}
}

// unattached returns an error for each HTTP server that the drainer cannot see.
func (d *Drainer) unattached(servers []Server) (errs []error) {
	for i, s := range servers {
		server, isHTTP := s.(*http.Server)
		if _, attached := d.attached.Load(server); isHTTP && !attached && (server.ConnState == nil || !d.wraps.Load()) {
			errs = append(errs, fmt.Errorf("drain: server %d is not attached, so it may lose requests: call Drainer.Attach before it serves", i+1))
		}
	}
	return errs
}

type wrapper struct {
	d    *Drainer
	next http.Handler
}

func (h *wrapper) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	d := h.d
	upgrade := req.Header.Get("Upgrade")
	isGRPC, isH2C := strings.HasPrefix(req.Header.Get("Content-Type"), "application/grpc"), req.Method == "PRI" || upgrade == "h2c"
	if (isGRPC || isH2C) && !d.sawGRPC.Load() {
		d.sawGRPC.Store(true)
	}
	if req.Method == "PRI" { // a whole connection, for x/net's h2c
		h.next.ServeHTTP(w, req)
		return
	}
	d.running.Add(1)
	defer d.leave()
	endless := upgrade != "" || strings.Contains(req.Header.Get("Accept"), "text/event-stream")
	if !endless {
		defer d.traffic.ran(time.Now())
	}
	began := d.began.Load()
	if began == nil {
		h.next.ServeHTTP(w, req)
		return
	}
	// Saying so in a response is safe. Closing an idle connection, as
	// SetKeepAlivesEnabled does, races with the client's next request.
	if upgrade == "" && d.maySendAway(req, *began) {
		w.Header().Set("Connection", "close")
	}
	// A gRPC client keeps its connection until the server stops, and then moves without a loss.
	if d.IsProbe(req) || isGRPC && req.ProtoMajor == 2 && !d.traffic.isNewClient(req.RemoteAddr) {
		h.next.ServeHTTP(w, req)
		return
	}
	v := d.traffic.arrive(endless)
	defer v.leave()
	v.ear.Serve(req.Context(), h.next, w, req, v)
}

func (d *Drainer) leave() {
	if d.running.Add(-1) == 0 && d.began.Load() != nil {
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
