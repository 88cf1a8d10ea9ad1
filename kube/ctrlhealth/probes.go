package ctrlhealth

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/health/health"
)

// A probeServer stands in for the manager's own, at its address and paths.
type probeServer struct {
	reg         *health.Registry
	addr        string
	live, ready endpoint
}

// An endpoint is one of the manager's paths, and the route of Mount that answers for it.
type endpoint struct {
	path, route, prefix string
	probe               health.Probe
}

func newProbeServer(reg *health.Registry, opts manager.Options) *probeServer {
	return &probeServer{
		reg, opts.HealthProbeBindAddress,
		endpoint{strings.TrimSuffix(cmp.Or(opts.LivenessEndpointName, "/healthz"), "/"), "/livez/", "healthz.", health.Liveness},
		endpoint{strings.TrimSuffix(cmp.Or(opts.ReadinessEndpointName, "/readyz"), "/"), "/readyz/", "readyz.", health.Readiness},
	}
}

var unfit = regexp.MustCompile(`[^\w.-]`)

// checkName returns the registry's name for one of the manager's, which may be any text.
func (e *endpoint) checkName(name string) string {
	if len(e.prefix+name) <= 128 && !unfit.MatchString(name) {
		return e.prefix + name
	}
	return fmt.Sprintf("%s%.100s-%08x", e.prefix, unfit.ReplaceAllString(name, "-"), crc32.ChecksumIEEE([]byte(name)))
}

// start serves until the registry is closed.
func (p *probeServer) start() error {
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

func (p *probeServer) handler() http.Handler {
	mux := http.NewServeMux()
	p.reg.Mount(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		endpoints := []*endpoint{&p.live, &p.ready} // not patterns, which could conflict with Mount's
		if len(p.ready.path) > len(p.live.path) {
			slices.Reverse(endpoints)
		}
		for _, e := range endpoints {
			if name, is := strings.CutPrefix(req.URL.Path+"/", e.path+"/"); is {
				req = p.translate(req, e, strings.TrimRight(name, "/"))
				break
			}
		}
		mux.ServeHTTP(w, req)
	})
}

// translate turns a request in the plain manager's terms into one in the registry's.
func (p *probeServer) translate(req *http.Request, e *endpoint, name string) *http.Request {
	resolve := func(name string) string {
		if _, found := p.reg.Result(e.checkName(name)); found && name != "" {
			return e.checkName(name)
		}
		return name
	}
	req = req.Clone(req.Context())
	req.URL.Path, req.URL.RawPath = e.route+resolve(name), ""
	if query := req.URL.Query(); query.Has("exclude") {
		for i, name := range query["exclude"] {
			query["exclude"][i] = resolve(strings.TrimSpace(name))
		}
		req.URL.RawQuery = query.Encode()
	}
	return req
}
