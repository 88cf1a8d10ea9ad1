package ctrlhealth

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/health/health"
)

// A probeServer stands in for the manager's own, at its address and paths.
type probeServer struct {
	reg                       *health.Registry
	addr, livePath, readyPath string
}

func newProbeServer(reg *health.Registry, opts manager.Options) probeServer {
	return probeServer{
		reg, opts.HealthProbeBindAddress,
		strings.TrimSuffix(cmp.Or(opts.LivenessEndpointName, "/healthz"), "/"),
		strings.TrimSuffix(cmp.Or(opts.ReadinessEndpointName, "/readyz"), "/"),
	}
}

// start serves until the registry is closed.
func (p probeServer) start() error {
	if p.addr == "" || p.addr == "0" {
		return nil
	}
	listener, err := net.Listen("tcp", p.addr)
	if err != nil {
		return fmt.Errorf("ctrlhealth: cannot serve the probes at HealthProbeBindAddress: %w", err)
	}
	server := &http.Server{Handler: p.handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 90 * time.Second}
	go func() { _ = server.Serve(listener) }() // if it fails, so does every probe
	go func() {
		defer server.Close()
		for range p.reg.Watch(context.Background()) {
			continue
		}
	}()
	return nil
}

func (p probeServer) handler() http.Handler {
	mux := http.NewServeMux()
	p.reg.Mount(mux)
	live, ready := p.reg.LiveHandler(), p.reg.ReadyHandler()
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch strings.TrimSuffix(req.URL.Path, "/") { // not patterns, which could conflict with Mount's
		case p.livePath:
			live.ServeHTTP(w, req)
		case p.readyPath:
			ready.ServeHTTP(w, req)
		default:
			mux.ServeHTTP(w, req)
		}
	})
}
