package inference

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/health/health/checkkit"
	"github.com/health/health/internal/probemark"
)

// ServeHTTP answers the health routes, and 404 to anything else.
func (s *Server) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if !s.serveHealth(w, req) {
		respond(w, http.StatusNotFound, body{Error: "not a health route"})
	}
}

// Guard returns a handler for /v2 and all of /v2/. Mount it on both: given only
// "/v2/", a ServeMux redirects the request for the server's metadata.
//
// It answers the health routes itself, with or without a slash at the end.
// A request under /v2/models/ gets 503 with Retry-After if its model is known
// but not ready, and 404 if it is unknown. Everything else reaches next, also
// while the registry drains.
//
// A request that names no version needs any one version to be ready.
func (s *Server) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if s.serveHealth(w, req) {
			return
		}
		path, ok := strings.CutPrefix(req.URL.Path, "/v2/models/")
		if !ok {
			next.ServeHTTP(w, req)
			return
		}
		found := s.resolve(path)
		switch {
		case !found.known && path == "stats": // This is Triton's route for all models.
			next.ServeHTTP(w, req)
		case !found.known:
			refuseUnknown(w, path)
		case !found.ready:
			seconds := int64((s.cfg.RetryAfter-1)/time.Second + 1) // This rounds up.
			w.Header().Set("Retry-After", strconv.FormatInt(seconds, 10))
			respond(w, http.StatusServiceUnavailable, body{Error: found.describe() + " is not ready"})
		default:
			next.ServeHTTP(w, req)
		}
	})
}

// A question is what a health route asks.
type question uint8

const (
	noQuestion question = iota // The path is not a health route.
	serverLive
	serverReady
	modelReady
)

// questionOf returns what a path asks, and for modelReady, of which model.
func (s *Server) questionOf(fullPath string) (question, lookup) {
	route := strings.TrimRight(fullPath, "/")
	switch route {
	case "/v2/health/live":
		return serverLive, lookup{}
	case "/v2/health/ready":
		return serverReady, lookup{}
	}
	path, inModels := strings.CutPrefix(route, "/v2/models/")
	if !inModels {
		return noQuestion, lookup{}
	}
	found, asksReady := s.findBefore(path, "/ready")
	if !asksReady {
		return noQuestion, lookup{}
	}
	// The slashes that were trimmed may be the end of a model's name, such as "team/ready/".
	slashes := fullPath[len(route):]
	if slashes != "" && s.find(path+slashes).known {
		return noQuestion, lookup{}
	}
	return modelReady, found
}

// serveHealth answers a request for a health route, and reports whether it was one.
func (s *Server) serveHealth(w http.ResponseWriter, req *http.Request) bool {
	asked, found := s.questionOf(req.URL.Path)
	if asked == noQuestion {
		return false
	}
	probemark.Mark(req)
	switch {
	case req.Method != http.MethodGet && req.Method != http.MethodHead && req.Method != http.MethodOptions:
		w.Header().Set("Allow", "GET, HEAD, OPTIONS")
		respond(w, http.StatusMethodNotAllowed, body{Error: "method not allowed: use GET"})
	case asked == serverLive:
		ok := s.reg.IsLive()
		respond(w, code(ok), body{Live: &ok})
	case asked == serverReady:
		ok := s.reg.IsReady()
		respond(w, code(ok), body{Ready: &ok})
	case !found.known:
		refuseUnknown(w, found.Name)
	default:
		ok := s.wantsTraffic(found)
		respond(w, code(ok), body{Name: found.Name, Ready: &ok})
	}
	return true
}

type body struct {
	Name  string `json:"name,omitempty"`
	Live  *bool  `json:"live,omitempty"`
	Ready *bool  `json:"ready,omitempty"`
	Error string `json:"error,omitempty"`
}

func code(ok bool) int {
	if ok {
		return http.StatusOK
	}
	return http.StatusServiceUnavailable
}

func refuseUnknown(w http.ResponseWriter, path string) {
	respond(w, http.StatusNotFound, body{Error: "no model is known at " + checkkit.Quote(path)})
}

func respond(w http.ResponseWriter, status int, b body) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	text, _ := json.Marshal(b) // strings and booleans cannot fail
	_, _ = w.Write(text)
}
