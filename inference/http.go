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

// maxTarget is the longest text that can name a model and its version.
const maxTarget = maxNameLen + len("/versions/") + maxVersionLen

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
		switch found := s.resolve(path); {
		case !found.known && path == "stats": // Triton's, for all models
			next.ServeHTTP(w, req)
		case !found.known:
			refuseUnknown(w, path)
		case !found.ready:
			w.Header().Set("Retry-After", strconv.FormatInt(int64((s.cfg.RetryAfter-1)/time.Second+1), 10))
			respond(w, http.StatusServiceUnavailable, body{Error: found.describe() + " is not ready"})
		default:
			next.ServeHTTP(w, req)
		}
	})
}

// serveHealth reports whether the request was for a health route.
func (s *Server) serveHealth(w http.ResponseWriter, req *http.Request) bool {
	route := strings.TrimRight(req.URL.Path, "/")
	path, inModels := strings.CutPrefix(route, "/v2/models/")
	found, asksReady := lookup{}, false
	if inModels {
		found, asksReady = s.findBefore(path, "/ready")
	}
	if slashes := req.URL.Path[len(route):]; asksReady && slashes != "" {
		asksReady = !s.find(path + slashes).known // they may end a model's name
	}
	live := route == "/v2/health/live"
	if !live && route != "/v2/health/ready" && !asksReady {
		return false
	}
	probemark.Mark(req)
	switch {
	case req.Method != http.MethodGet && req.Method != http.MethodHead && req.Method != http.MethodOptions:
		w.Header().Set("Allow", "GET, HEAD, OPTIONS")
		respond(w, http.StatusMethodNotAllowed, body{Error: "method not allowed: use GET"})
	case live:
		ok := s.reg.IsLive()
		respond(w, code(ok), body{Live: &ok})
	case !inModels:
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

// resolve finds the model in what follows /v2/models/. tritonclient does not
// escape the slashes in a name, so only the known names can say where one ends.
func (s *Server) resolve(path string) lookup {
	if found, ok := s.findBefore(path, "/infer"); ok {
		return found
	}
	// Metadata, or the route of an extension: take the longest name.
	end := len(path)
	if end > maxTarget {
		end = strings.LastIndexByte(path[:maxTarget+1], '/')
	}
	for ; end > 0; end = strings.LastIndexByte(path[:end], '/') {
		if found := s.find(path[:end]); found.known && !strings.HasPrefix(path[end:], "/versions/") {
			return found
		}
	}
	return lookup{}
}

// findBefore looks up what precedes an action, and reports whether path ends in
// that action. A model's own name, such as "team/ready", only seems to.
func (s *Server) findBefore(path, action string) (lookup, bool) {
	target, ok := strings.CutSuffix(path, action)
	if !ok {
		return lookup{}, false
	}
	found := s.find(target)
	return found, found.known || !s.find(path).known
}

// find looks up "name" or "name/versions/version". If it is unknown, Name is
// all of target.
func (s *Server) find(target string) lookup {
	if i := strings.LastIndex(target, "/versions/"); i >= 0 {
		id := Model{target[:i], target[i+len("/versions/"):]}
		if found := s.lookUp(id); found.known && id.Version != "" {
			return found
		}
	}
	found := s.lookUp(Model{Name: target})
	if !found.known { // a router may have folded the slash that ends a name into the next
		if slashed := s.lookUp(Model{Name: target + "/"}); slashed.known {
			return slashed
		}
	}
	return found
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
