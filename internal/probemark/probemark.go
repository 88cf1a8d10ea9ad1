// Package probemark is the one rule for what a probe is, over HTTP and gRPC alike.
//
// A request is a probe if it looks like one, which [Is] tells at once, or if it
// reaches one of the library's handlers, on whatever path. That word goes through the
// request's context, which middleware passes on even when it wraps the ResponseWriter.
package probemark

import (
	"context"
	"net/http"
	"strings"
)

// Is reports whether req looks like a probe. own, unless it is nil, takes the place
// of the well-known names, except for that of gRPC's health service.
func Is(req *http.Request, own func(*http.Request) bool) bool {
	switch {
	case strings.HasPrefix(req.URL.Path, "/grpc.health.v1.Health/"):
		return true
	case own != nil:
		return own(req)
	}
	if agent := req.Header["User-Agent"]; len(agent) > 0 {
		for _, prober := range [...]string{"kube-probe/", "ELB-HealthChecker/", "GoogleHC/", "Envoy/HC", "Consul Health Check"} {
			if strings.HasPrefix(agent[0], prober) {
				return true
			}
		}
	}
	return isProbePath(req.URL.Path, req.Method == http.MethodGet || req.Method == http.MethodHead || req.Method == http.MethodOptions)
}

func isProbePath(path string, reads bool) bool {
	first, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	switch strings.TrimPrefix(first, "_") {
	case "health", "healthcheck", "ready", "readiness", "live", "liveness":
		return reads && (rest == "" || rest == "ready" || rest == "live" || rest == "readiness" || rest == "liveness")
	case "AWS.ALB":
		return rest == "healthcheck"
	case "inference.GRPCInferenceService":
		return rest == "ServerLive" || rest == "ServerReady" || rest == "ModelReady"
	case "readyz", "livez", "startupz", "healthz":
		return reads
	case "metrics", "witness":
		return reads && rest == ""
	case "v2":
		return reads && (strings.HasPrefix(rest, "health/") || strings.HasPrefix(rest, "models/") && strings.HasSuffix(rest, "/ready"))
	}
	return false
}

// A Listener is told when its request turns out to be a probe.
type Listener interface{ Probed() }

// An Ear serves one request. It holds the request's copy and context, so that a
// Listener which holds an Ear is the only allocation.
type Ear struct {
	ctx hearing
	req http.Request
}

type hearing struct {
	context.Context
	listener Listener
}

type key struct{}

func (h *hearing) Value(k any) any { // the signature is Context's
	if k == (key{}) {
		return h
	}
	return h.Context.Value(k)
}

// Serve calls next with a copy of req that has ctx, and for which [Mark] tells l, and any listeners
// further out.
func (e *Ear) Serve(ctx context.Context, next http.Handler, w http.ResponseWriter, req *http.Request, l Listener) {
	e.ctx = hearing{ctx, l}
	e.req = *req.WithContext(&e.ctx)
	defer func() {
		// The server removes an upload's files, and outer middleware reads the route,
		// through the request that they hold.
		if e.req.MultipartForm != req.MultipartForm {
			req.MultipartForm = e.req.MultipartForm
		}
		if e.req.Pattern != req.Pattern {
			req.Pattern = e.req.Pattern
		}
	}()
	next.ServeHTTP(w, &e.req)
}

// Mark says that req is a probe. It allocates nothing.
func Mark(req *http.Request) {
	for h, ok := req.Context().Value(key{}).(*hearing); ok; h, ok = h.Context.Value(key{}).(*hearing) {
		h.listener.Probed()
	}
}
