package service

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/health/health/drain"
)

// This file serves the probes, the witness and the history: on a port of their own, which is
// trusted, or on the application's, which strangers reach.

// A probeServer is the probes' own port.
type probeServer struct{ port }

// onProbePort is a key in the context of the requests to that port.
type onProbePort struct{}

func (*probeServer) mistakes() error { return nil }

func (p *probeServer) start(r *run) []drain.Part {
	server := &http.Server{
		Handler:           r.probesBefore(http.NotFoundHandler(), r.drainer.Wrap), // It learns the kubelet's pace from them.
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(r.reg.Logger().Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context {
			return context.WithValue(context.Background(), onProbePort{}, true)
		},
	}
	p.serveWith(r, server.Serve, "for", "probes")
	// Nobody needs the last probe's answer, and a graceful stop would wait for silent connections.
	stop := drain.ServerFunc(func(context.Context) error { return server.Close() })
	return []drain.Part{{Name: p.name(), Stage: drain.Probes, Server: stop}}
}

// probesBefore answers the probes and the witness, and gives every other request to next. It has
// no ServeMux before next, which would clean paths and redirect. wrap, which may be nil, is applied to the probes.
func (s *Service) probesBefore(next http.Handler, wrap func(http.Handler) http.Handler) http.Handler {
	mux := http.NewServeMux()
	s.reg.Mount(mux)
	var probes http.Handler = mux
	if wrap != nil {
		probes = wrap(mux)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		first, _, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/"), "/")
		switch {
		case first == "readyz" || first == "livez" || first == "startupz":
			probes.ServeHTTP(w, req)
		case req.URL.Path == "/witness" && s.fleet != nil:
			s.serveWitness(w, req)
		default:
			next.ServeHTTP(w, req)
		}
	})
}

func (s *Service) serveWitness(w http.ResponseWriter, req *http.Request) {
	if s.trusts(req) {
		s.fleet.ServeHTTP(w, req)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("WWW-Authenticate", "Bearer")
	http.Error(w, "the witness token is missing or wrong, or without a token, this address is not a listed peer's", http.StatusUnauthorized)
}

// trusts reports whether a request may learn more than /readyz tells. If a replica has no
// token, the first refusal says in the log what to set.
func (s *Service) trusts(req *http.Request) bool {
	switch {
	case req.Context().Value(onProbePort{}) != nil:
		return true
	case s.fleet != nil && s.fleet.Trusts(req), s.fleet == nil && s.tokens.AreIn(req):
		return true
	}
	if !s.hasToken() {
		s.explainRefusal.Do(func() {
			s.log.Add(slog.LevelWarn, "health service has refused a request for the witness or the history, since it is from no listed peer. "+
				"A new peer is listed within a minute. Behind a sidecar, or for a person, set one of these variables", nil,
				"from", req.RemoteAddr, "variables", s.nameOf(tokenVariable)+" "+s.nameOf(probeAddrVariable))
		})
	}
	return false
}
