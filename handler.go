package health

import (
	"net/http"

	"github.com/health/health/internal/safetext"
)

// ReadyHandler answers the readiness probe, on whatever path it is mounted.
//
// It answers GET, HEAD and OPTIONS with 200 or 503. The body is "ok", or on
// failure one line for each check. The query may hold:
//
//	verbose        the lines on success too
//	history        the lines, each with the check's last transitions
//	exclude=NAME   leave that check out of this answer; may be repeated
//	format=json    a health+json document, which an Accept header also selects
func (r *Registry) ReadyHandler() http.Handler { return r.handler(Readiness, "readyz") }

// LiveHandler answers the liveness probe, in the way of [Registry.ReadyHandler].
func (r *Registry) LiveHandler() http.Handler { return r.handler(Liveness, "livez") }

// StartupHandler answers the startup probe, in the way of [Registry.ReadyHandler].
func (r *Registry) StartupHandler() http.Handler { return r.handler(Startup, "startupz") }

// Mount serves the probes at /readyz, /livez and /startupz. Below each, /NAME
// answers for that check alone, as if it were enforced, and gives 404 if the
// probe has no such check. A slash at the end makes no difference. Like
// ServeMux.Handle, Mount panics if a pattern conflicts, as "/{tenant}/items" does.
func (r *Registry) Mount(mux *http.ServeMux) {
	handlers := []*handler{r.handler(Readiness, "readyz"), r.handler(Liveness, "livez"), r.handler(Startup, "startupz")}
	for _, h := range handlers {
		// A pattern without a method would conflict with an application's "GET /".
		for _, method := range []string{"GET", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "TRACE"} {
			mux.Handle(method+" /"+h.route, h)
			mux.HandleFunc(method+" /"+h.route+"/{name}", h.serveOne)
			mux.Handle(method+" /"+h.route+"/{$}", h)
			mux.HandleFunc(method+" /"+h.route+"/{name}/{$}", h.serveOne)
		}
	}
}

type handler struct {
	reg   *Registry
	probe Probe
	route string
	group *Group // It is nil if the handler answers for the whole registry.
}

func (r *Registry) handler(probe Probe, route string) *handler {
	return &handler{reg: r, probe: probe, route: route}
}

// Every response shares these, so that a passing probe allocates nothing. They
// are never written, and having no spare capacity, Header.Add copies them.
var (
	textType = []string{"text/plain; charset=utf-8"}
	jsonType = []string{"application/health+json"}
	noStore  = []string{"no-store"}
	noSniff  = []string{"nosniff"}
	okBody   = []byte("ok")
)

func (h *handler) ServeHTTP(w http.ResponseWriter, req *http.Request) { h.serve(w, req, "") }

func (h *handler) serveOne(w http.ResponseWriter, req *http.Request) {
	h.serve(w, req, req.PathValue("name"))
}

// serve answers for one check, or without a name for them all.
func (h *handler) serve(w http.ResponseWriter, req *http.Request, check string) {
	var q query
	if !q.read(w, req) {
		return
	}
	if !h.reg.verdict().has(hasBegun) {
		h.reg.hintAtStart()
	}
	if check == "" && !q.json && !q.verbose && h.passes() {
		respond(w, req, http.StatusOK, textType, okBody)
		return
	}
	a := h.newAnswer(req, q)
	defer a.recycle()
	switch {
	case h.group != nil:
		h.group.survey(&a.survey)
	case check == "":
		h.reg.survey(h.probe, &a.survey)
	default:
		found := h.reg.surveyOne(h.probe, check, &a.survey)
		if !found {
			body := h.route + " has no check " + safetext.Quote(check) + "\n"
			respond(w, req, http.StatusNotFound, textType, []byte(body))
			return
		}
	}
	if check == "" {
		a.exclude(q.exclude)
	}
	a.send(w, req, q)
}

func (h *handler) passes() bool {
	if h.group != nil {
		return h.group.IsReady()
	}
	return h.reg.passes(h.probe)
}

func respond(w http.ResponseWriter, req *http.Request, code int, contentType []string, body []byte) {
	header := w.Header()
	header["Content-Type"] = contentType
	header["Cache-Control"] = noStore
	header["X-Content-Type-Options"] = noSniff
	w.WriteHeader(code)
	if req.Method != http.MethodHead {
		_, _ = w.Write(body) // a prober that hangs up changes nothing
	}
}
