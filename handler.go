package health

import (
	"errors"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/health/health/internal/probemark"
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
func (r *Registry) ReadyHandler() http.Handler { return &handler{r, Readiness, "readyz", nil} }

// LiveHandler answers the liveness probe, in the way of [Registry.ReadyHandler].
func (r *Registry) LiveHandler() http.Handler { return &handler{r, Liveness, "livez", nil} }

// StartupHandler answers the startup probe, in the way of [Registry.ReadyHandler].
func (r *Registry) StartupHandler() http.Handler { return &handler{r, Startup, "startupz", nil} }

// Mount serves the probes at /readyz, /livez and /startupz. Below each, /NAME
// answers for that check alone, as if it were enforced, and gives 404 if the
// probe has no such check. A slash at the end makes no difference. Like
// ServeMux.Handle, Mount panics if a pattern conflicts, as "/{tenant}/items" does.
func (r *Registry) Mount(mux *http.ServeMux) {
	for _, h := range []*handler{{r, Readiness, "readyz", nil}, {r, Liveness, "livez", nil}, {r, Startup, "startupz", nil}} {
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
	group *Group // nil: the whole registry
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
	case !h.reg.surveyOne(h.probe, check, &a.survey):
		respond(w, req, http.StatusNotFound, textType, []byte(h.route+" has no check "+safetext.Quote(check)+"\n"))
		return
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

const (
	maxQueryLen  = 64 << 10
	maxExcludes  = 1000
	maxAcceptLen = 4 << 10
)

// A query is what a request asks of a probe handler.
type query struct {
	verbose, json, history bool
	exclude                []string // sorted, without repeats
}

// read fills q from the request. If the request cannot be served, it answers
// and returns false.
func (q *query) read(w http.ResponseWriter, req *http.Request) bool {
	probemark.Mark(req)
	switch req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
	default:
		w.Header().Set("Allow", "GET, HEAD, OPTIONS")
		respond(w, req, http.StatusMethodNotAllowed, textType, []byte("method not allowed: use GET, HEAD or OPTIONS\n"))
		return false
	}
	if accept := req.Header["Accept"]; len(accept) > 1 || len(accept) == 1 && accept[0] != "*/*" {
		q.json = prefersJSON(strings.Join(accept, ","))
	}
	if req.URL.RawQuery == "" {
		return true
	}
	if err := q.parse(req.URL.RawQuery); err != nil {
		// 503, not 400: probers are promised one of two codes.
		respond(w, req, http.StatusServiceUnavailable, textType, []byte("request refused: "+err.Error()+"\n"))
		return false
	}
	return true
}

// parse ignores parameters that it does not know, such as a cache buster.
func (q *query) parse(raw string) error {
	if len(raw) > maxQueryLen {
		return errors.New("the query is longer than 64 KiB")
	}
	values, _ := url.ParseQuery(raw) // it leaves out what is malformed, which can make no probe pass
	if len(values["exclude"]) > maxExcludes {
		return errors.New("more than 1000 exclude parameters")
	}
	q.history = values.Has("history")
	q.verbose = values.Has("verbose") || q.history
	if values.Has("format") {
		q.json = strings.EqualFold(values.Get("format"), "json")
	}
	for _, name := range values["exclude"] {
		q.exclude = append(q.exclude, strings.TrimSpace(name))
	}
	slices.Sort(q.exclude)
	q.exclude = slices.Compact(q.exclude)
	return nil
}

// prefersJSON reports whether Accept names a JSON type, and ranks plain text no
// higher. Only the first 4 KiB are read.
func prefersJSON(accept string) bool {
	var json, text float64
	for item := range strings.SplitSeq(accept[:min(len(accept), maxAcceptLen)], ",") {
		mediaType, params, _ := mime.ParseMediaType(item)
		quality, err := strconv.ParseFloat(params["q"], 64)
		if err != nil {
			quality = 1
		}
		switch mediaType {
		case "application/health+json", "application/json":
			json = max(json, quality)
		case "text/plain", "text/*":
			text = max(text, quality)
		}
	}
	return json > 0 && json >= text
}
