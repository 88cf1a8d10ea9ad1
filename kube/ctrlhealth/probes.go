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
	path   string // It is where the plain manager answers.
	route  string // It is where Mount does.
	prefix string // It begins the registry's names for the manager's checks.
	probe  health.Probe
}

func newProbeServer(reg *health.Registry, opts manager.Options) *probeServer {
	return &probeServer{
		reg:  reg,
		addr: opts.HealthProbeBindAddress,
		live: endpoint{
			path:   strings.TrimSuffix(cmp.Or(opts.LivenessEndpointName, "/healthz"), "/"),
			route:  "/livez/",
			prefix: "healthz.",
			probe:  health.Liveness,
		},
		ready: endpoint{
			path:   strings.TrimSuffix(cmp.Or(opts.ReadinessEndpointName, "/readyz"), "/"),
			route:  "/readyz/",
			prefix: "readyz.",
			probe:  health.Readiness,
		},
	}
}

// A registry limits the length of a check's name, and the characters in it.
const maxNameLength = 128

var unfitForName = regexp.MustCompile(`[^\w.-]`)

// checkName returns the registry's name for one of the manager's, which may be any text.
func (e *endpoint) checkName(name string) string {
	if len(e.prefix+name) <= maxNameLength && !unfitForName.MatchString(name) {
		return e.prefix + name
	}
	// The checksum keeps apart names that differ only in what is replaced or cut.
	cleaned := unfitForName.ReplaceAllString(name, "-")
	return fmt.Sprintf("%s%.100s-%08x", e.prefix, cleaned, crc32.ChecksumIEEE([]byte(name)))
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
	go func() { _ = server.Serve(listener) }() // If it fails, so does every probe.
	go func() {
		defer server.Close()
		// The events end when the registry is closed.
		for range p.reg.Watch(context.Background()) {
			continue
		}
	}()
	return nil
}

func (p *probeServer) handler() http.Handler {
	mux := http.NewServeMux()
	p.reg.Mount(mux)
	// The manager's paths are not given to the mux, where they could conflict with those of Mount.
	// One may lie beneath the other, so the longer is tried first.
	endpoints := []*endpoint{&p.live, &p.ready}
	if len(p.ready.path) > len(p.live.path) {
		slices.Reverse(endpoints)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for _, e := range endpoints {
			if name, found := strings.CutPrefix(req.URL.Path+"/", e.path+"/"); found {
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
	req.URL.Path = e.route + resolve(name)
	req.URL.RawPath = ""
	if query := req.URL.Query(); query.Has("exclude") {
		for i, name := range query["exclude"] {
			query["exclude"][i] = resolve(strings.TrimSpace(name))
		}
		req.URL.RawQuery = query.Encode()
	}
	return req
}
