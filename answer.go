package health

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"sort"
	"sync"

	"github.com/health/health/internal/safetext"
)

// This file prepares a probe's answer and sends it. The formats are in answer_text.go and answer_json.go.

// An answer is a survey on its way to one requester.
type answer struct {
	survey
	route      string
	showErrors bool
	unmatched  []string // These exclusions name no check. They are quoted.
	withheld   bool     // The history was asked for, and may not be shown.
	body       []byte
}

var answers = sync.Pool{New: func() any { return new(answer) }}

func (h *handler) newAnswer(req *http.Request, q query) *answer {
	a := answers.Get().(*answer)
	// The user's rules are asked before the survey, so that a slow one cannot age the verdict.
	a.route = h.route
	a.showErrors = h.reg.showErrors != nil && allows(h.reg.showErrors, req)
	if q.history {
		a.withHistory = a.showErrors || h.reg.showHistory == nil || allows(h.reg.showHistory, req)
		a.withheld = !a.withHistory
	}
	return a
}

// recycle keeps the buffers, unless they are so large that few answers need them.
func (a *answer) recycle() {
	const maxKeptBody, maxKeptFindings = 64 << 10, 1 << 10
	if cap(a.body) > maxKeptBody || cap(a.findings) > maxKeptFindings {
		return
	}
	clear(a.findings)
	*a = answer{survey: survey{findings: a.findings[:0]}, body: a.body[:0]}
	answers.Put(a)
}

// allows asks one of the user's rules. A panic means no, and the probe is still answered.
func allows(rule func(*http.Request) bool, req *http.Request) bool {
	defer func() { _ = recover() }()
	return rule(req)
}

var errStarting = errors.New("not started: an excluded check has yet to pass once")

// exclude leaves the named checks out of the answer.
func (a *answer) exclude(names []string) {
	for _, name := range names {
		i, found := sort.Find(len(a.findings), func(i int) int { return cmp.Compare(name, a.findings[i].Name) })
		if !found {
			a.unmatched = append(a.unmatched, safetext.Quote(name))
			continue
		}
		f := &a.findings[i]
		f.excluded = true
		if a.starting && f.unstarted {
			// Startup still waits for the check, and readiness waits for startup.
			a.obstacles = append(a.obstacles, errStarting)
			a.starting = false
		}
	}
}

func (a *answer) send(w http.ResponseWriter, req *http.Request, q query) {
	status := a.status()
	code := http.StatusOK
	if status == Fail {
		code = http.StatusServiceUnavailable
	}
	switch {
	case q.json:
		body := bytes.NewBuffer(a.body)
		_ = json.NewEncoder(body).Encode(a.document(status)) // Every field can be encoded.
		a.body = body.Bytes()
		respond(w, req, code, jsonType, a.body)
	case q.verbose || status == Fail:
		a.body = a.appendText(a.body, status)
		respond(w, req, code, textType, a.body)
	default:
		respond(w, req, code, textType, okBody)
	}
}
