package service

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/health/health/drain"
	"github.com/health/health/internal/h2cwrap"
)

// A webServer is one of the application's HTTP servers.
type webServer struct {
	port
	server    *http.Server
	hasProbes bool // The probes share its port.
	secure    bool // It serves TLS.

	connections atomic.Int64 // This many are open, or were hijacked.
	lingering   atomic.Bool  // It is only open for the probes' sake.
}

// mistakes also settles the address and the choice of TLS, now that the server has all its fields.
func (w *webServer) mistakes() error {
	own := w.server.Addr
	if w.addr != "" && own != "" && w.addr != own {
		return fmt.Errorf("%s has the Addr %q too: give only one of the two", w.name(), own)
	}
	w.secure = hasCertificate(w.server.TLSConfig)
	usual := ":http"
	if w.secure {
		usual = ":https"
	}
	w.addr = cmp.Or(w.addr, own, usual)
	if !w.secure && asksForTLS(w.server) {
		return fmt.Errorf("%s has a TLSConfig without a certificate: put the result of tls.LoadX509KeyPair into "+
			"TLSConfig.Certificates, or set TLSConfig to nil for plain text", w.name())
	}
	return nil
}

func (w *webServer) start(r *run) []drain.Part {
	serve := w.server.Serve
	if w.secure {
		serve = func(l net.Listener) error { return w.server.ServeTLS(l, "", "") }
	}
	w.serveWith(r, serve, "tls", w.secure)

	if !w.hasProbes {
		return []drain.Part{{Name: w.name(), Stage: drain.Servers, Server: w.server}}
	}
	return []drain.Part{
		{Name: w.name(), Stage: drain.Servers, Server: unlessIdle{w}},
		{Name: w.name(), Stage: drain.Probes, Server: drain.ServerFunc(w.endLingering)},
	}
}

// wire puts the service's handlers before the application's. A server that has several
// ports is wired once.
func (w *webServer) wire(r *run) {
	if r.wired[w.server] {
		return
	}
	r.wired[w.server] = true
	if !w.secure && w.server.TLSConfig != nil {
		r.log.Add(slog.LevelWarn, "health service: this server serves plain text, since its TLSConfig has no certificate", nil, "addr", w.addr)
	}
	w.server.Handler = h2cwrap.Apply(w.server.Handler, func(app http.Handler) http.Handler {
		return r.requests.Wrap(w.noticeHiddenH2C(r, app))
	})
	if w.hasProbes {
		w.shareWithProbes(r)
	}
	r.drainer.Attach(w.server)
}

// noticeHiddenH2C warns when an HTTP/2 connection reaches the application as one request.
func (w *webServer) noticeHiddenH2C(r *run, app http.Handler) http.Handler {
	warn := sync.OnceFunc(func() {
		r.log.Add(slog.LevelWarn, "health service: a client speaks HTTP/2 in plain text. If a handler of package h2c serves it "+
			"from behind middleware, its requests pass the probes and the drain by: make that the server's Handler, or use Server.Protocols",
			nil, "addr", w.addr)
	})
	return http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
		if req.Method == "PRI" {
			warn()
		}
		app.ServeHTTP(out, req)
	})
}

func (w *webServer) shareWithProbes(r *run) {
	if demandsClientCertificate(w.server.TLSConfig) {
		r.log.Add(slog.LevelWarn, "health service: the probes share a port that demands a client certificate, which no kubelet has: "+
			"give them a port of their own", nil, "variable", r.nameOf(probeAddrVariable))
	}
	if name, peers := r.reg.Variable(peersVariable); w.secure && peers != "" && !strings.Contains(peers, "https://") {
		r.log.Add(slog.LevelWarn, "health service: the peers are asked in plain text, but this port serves TLS, so none can answer: "+
			"give the probes a port of their own, or list the peers with https://", nil, "variables", r.nameOf(probeAddrVariable)+" "+name)
	}
	w.server.Handler = h2cwrap.Apply(w.server.Handler, func(app http.Handler) http.Handler {
		return r.probesBefore(http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) {
			if w.lingering.CompareAndSwap(true, false) {
				go w.server.Shutdown(r.ctx) //nolint:errcheck // The drain's last stage waits for it again, and reports.
			}
			app.ServeHTTP(out, req)
		}), nil)
	})

	own := w.server.ConnState
	w.server.ConnState = func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			w.connections.Add(1)
		case http.StateClosed:
			w.connections.Add(-1)
		}
		if own != nil {
			own(conn, state)
		}
	}
}

// unlessIdle stops a port that the probes share. The application's clients must find it closed
// on time, but the probes should be answered to the end. So a port that has no client
// lingers: until the drain's last stage, or until one more request comes for the application.
type unlessIdle struct{ *webServer }

func (w unlessIdle) Shutdown(ctx context.Context) error {
	w.lingering.Store(true)
	if w.connections.Load() == 0 {
		return nil
	}
	return w.server.Shutdown(ctx)
}

func (w unlessIdle) Close() error { return w.server.Close() }

// endLingering closes by force what is still open when the time is up.
func (w *webServer) endLingering(ctx context.Context) error {
	defer w.server.Close()
	return w.server.Shutdown(ctx)
}
