package health

import (
	"errors"
	"net/http"
	"sort"
	"sync"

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
			handleUnlessTaken(mux, method+" /"+h.route+"/{$}", h)
			handleUnlessTaken(mux, method+" /"+h.route+"/{name}/{$}", http.HandlerFunc(h.serveOne))
		}
	}
}

// handleUnlessTaken leaves a path to an application whose own pattern conflicts.
// Only a panic tells.
func handleUnlessTaken(mux *http.ServeMux, pattern string, h http.Handler) {
	defer func() { _ = recover() }()
	mux.Handle(pattern, h)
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

func (h *handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var q query
	if !q.read(w, req) {
		return
	}
	if !q.json && !q.verbose && h.passes() {
		respond(w, req, http.StatusOK, textType, okBody)
		return
	}
	a := h.newAnswer(req, q)
	defer a.recycle()
	if h.group != nil {
		h.group.survey(&a.survey)
	} else {
		h.reg.survey(h.probe, &a.survey)
	}
	a.exclude(q.exclude)
	a.send(w, req, q)
}

func (h *handler) passes() bool {
	if h.group != nil {
		return h.group.IsReady()
	}
	return h.reg.verdict().passes(h.probe)
}

func (h *handler) serveOne(w http.ResponseWriter, req *http.Request) {
	var q query
	if !q.read(w, req) {
		return
	}
	a := h.newAnswer(req, q)
	defer a.recycle()
	if name := req.PathValue("name"); !h.reg.surveyOne(h.probe, name, &a.survey) {
		respond(w, req, http.StatusNotFound, textType, []byte(h.route+" has no check "+safetext.Quote(name)+"\n"))
		return
	}
	a.send(w, req, q)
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

// An answer is a survey on its way to one requester.
type answer struct {
	survey
	route      string
	showErrors bool
	unmatched  []string // exclusions that name no check
	body       []byte
}

var answers = sync.Pool{New: func() any { return new(answer) }}

func (h *handler) newAnswer(req *http.Request, q query) *answer {
	a := answers.Get().(*answer)
	// Asked before the survey, so that a slow ShowErrors cannot age the verdict.
	a.route, a.withHistory, a.showErrors = h.route, q.history, h.reg.mayShowErrors(req)
	return a
}

func (a *answer) recycle() {
	clear(a.findings)
	*a = answer{survey: survey{findings: a.findings[:0]}, body: a.body[:0]}
	answers.Put(a)
}

func (r *Registry) mayShowErrors(req *http.Request) bool {
	defer func() { _ = recover() }() // a panic means no, and the probe is still answered
	return r.showErrors != nil && r.showErrors(req)
}

var errStarting = errors.New("not started: an excluded check has yet to pass once")

func (a *answer) exclude(names []string) {
	for _, name := range names {
		i := sort.Search(len(a.findings), func(i int) bool { return a.findings[i].Name >= name })
		if i < len(a.findings) && a.findings[i].Name == name {
			f := &a.findings[i]
			f.excluded = true
			if a.starting && f.unstarted { // it is still a condition of having started
				a.obstacles, a.starting = append(a.obstacles, errStarting), false
			}
		} else {
			a.unmatched = append(a.unmatched, name)
		}
	}
}

func (a *answer) send(w http.ResponseWriter, req *http.Request, q query) {
	status, code := a.status(), http.StatusOK
	if status == Fail {
		code = http.StatusServiceUnavailable
	}
	switch {
	case q.json:
		a.body = a.appendJSON(a.body, status)
		respond(w, req, code, jsonType, a.body)
	case q.verbose || status == Fail:
		a.body = a.appendText(a.body, status)
		respond(w, req, code, textType, a.body)
	default:
		respond(w, req, code, textType, okBody)
	}
}
