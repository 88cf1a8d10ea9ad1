package health

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
)

// This file is what a probe's answer says, as text and as JSON.

// An answer is a survey on its way to one requester.
type answer struct {
	survey
	route      string
	showErrors bool
	unmatched  []string // exclusions that name no check, quoted
	withheld   bool     // the history was asked for, and may not be shown
	body       []byte
}

var answers = sync.Pool{New: func() any { return new(answer) }}

func (h *handler) newAnswer(req *http.Request, q query) *answer {
	a := answers.Get().(*answer)
	// Asked before the survey, so that a slow ShowErrors cannot age the verdict.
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
	if cap(a.body) > 64<<10 || cap(a.findings) > 1<<10 {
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

func (a *answer) exclude(names []string) {
	for _, name := range names {
		if i, found := sort.Find(len(a.findings), func(i int) int { return cmp.Compare(name, a.findings[i].Name) }); found {
			f := &a.findings[i]
			f.excluded = true
			if a.starting && f.unstarted { // it is still a condition of having started
				a.obstacles, a.starting = append(a.obstacles, errStarting), false
			}
		} else {
			a.unmatched = append(a.unmatched, safetext.Quote(name))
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
		body := bytes.NewBuffer(a.body)
		_ = json.NewEncoder(body).Encode(a.document(status)) // it holds nothing that JSON lacks
		a.body = body.Bytes()
		respond(w, req, code, jsonType, a.body)
	case q.verbose || status == Fail:
		a.body = a.appendText(a.body, status)
		respond(w, req, code, textType, a.body)
	default:
		respond(w, req, code, textType, okBody)
	}
}

const (
	maxShownError = 1 << 10
	historyTime   = "2006-01-02T15:04:05.000Z"
)

// appendText writes the format of kube-apiserver's probes: a line that begins
// with [-] holds the probe back, and one that begins with [+] does not.
func (a *answer) appendText(b []byte, status Status) []byte {
	for _, err := range a.obstacles {
		b = put(b, "[-]", lifeCycle, " failed: ", err.Error(), "\n")
	}
	if len(a.history) > 0 && len(a.obstacles) == 0 {
		b = put(b, "[+]", lifeCycle, " ok\n")
	}
	b = a.appendHistory(b, a.history)
	for i := range a.findings {
		f := &a.findings[i]
		mark, word := "[+]", " warn: "
		switch {
		case f.excluded:
			word = " excluded: ok"
		case f.blocks:
			mark, word = "[-]", " failed: "
		case f.Mode == Off:
			word = " off: "
		case f.Status == Pass:
			word = " ok"
		case f.Status == Pending:
			word = " pending: "
		}
		b = put(b, mark, f.Name, word)
		if f.needsWords() {
			b = a.appendDetail(b, f)
		}
		b = a.appendHistory(append(b, '\n'), f.history)
	}
	for _, note := range a.notes() {
		b = put(b, "warn: ", note, "\n")
	}
	b = put(b, a.route)
	if status == Fail {
		return put(b, " check failed\n")
	}
	return put(b, " check passed\n")
}

func (a *answer) appendHistory(b []byte, history []Transition) []byte {
	for _, t := range history {
		b = put(t.Time.UTC().AppendFormat(put(b, "    "), historyTime), " ", t.From.String(), " -> ", t.To.String())
		if t.Err != nil {
			b = put(b, ": ", a.cause(t.Err, t.Reason))
		}
		b = append(b, '\n')
	}
	return b
}

func (f *finding) needsWords() bool {
	return !f.excluded && (f.blocks || f.Status != Pass || f.Mode == Off)
}

// appendDetail says in one line why a check is not plainly passing and, if that
// is tolerated, why and until when.
func (a *answer) appendDetail(b []byte, f *finding) []byte {
	switch {
	case f.gone:
		return put(b, errUnregistered.Error())
	case f.Mode == Off:
		return put(b, "never runs")
	case f.Err == nil, f.blocks && f.Status == Warn: // the latter: a Startup check, after Resume
		return put(b, ErrPending.Error())
	case f.blocks, f.view.State == track.Waiting:
	case !f.GraceEnds.IsZero():
		if f.Mode == Observe {
			b = put(b, "only observed; ")
		}
		b = put(b, "failing, tolerated by grace until ")
		b = f.GraceEnds.UTC().AppendFormat(b, time.RFC3339)
		b = put(b, " (", f.GraceLeft().Round(100*time.Millisecond).String(), " left): ")
	case f.view.State == track.Excused:
		b = put(b, "failing, but excused: ")
	case f.Status == Warn:
		b = put(b, "degraded: ")
	case f.flag != "":
		b = put(b, "failing, but only observed until ", f.flag, " is on: ")
	case f.Mode == Observe:
		b = put(b, "failing, but only observed until its mode is enforce: ")
	case f.view.Unproven:
		b = put(b, "back from off, and about to run; it last failed: ")
	case f.GroupOnly:
		b = put(b, "failing, but holds back only its groups: ")
	case a.route == "startupz":
		b = put(b, "failing, but startup is over for good: ")
	default:
		b = put(b, "failing, but liveness is not judged before startup ends or once shutdown begins: ")
	}
	if f.missing > 0 {
		b = put(b, "recovering, ", strconv.Itoa(f.missing), " more to pass, after: ")
	}
	return put(b, a.cause(f.Err, f.Reason))
}

// cause returns an error's text if the requester may see it, and else its reason.
func (a *answer) cause(err error, reason string) string {
	if !a.showErrors {
		return cmp.Or(reason, "reason withheld")
	}
	return safetext.Error(err, maxShownError)
}

// notes say which parts of the request could not be followed.
func (a *answer) notes() (notes []string) {
	if len(a.unmatched) > 0 {
		notes = append(notes, "some health checks cannot be excluded: no matches for "+strings.Join(a.unmatched, ","))
	}
	if a.withheld {
		notes = append(notes, "the history is withheld: send the token, or ask the probes' own port")
	}
	return notes
}

// put appends the parts.
func put(b []byte, parts ...string) []byte {
	for _, part := range parts {
		b = append(b, part...)
	}
	return b
}

// A document is that of draft-inadarei-api-health-check-06.
type document struct {
	Status  string                  `json:"status"`
	Output  string                  `json:"output,omitempty"`
	Notes   []string                `json:"notes,omitempty"`
	History []jsonTransition        `json:"history,omitempty"`
	Checks  map[string][]jsonResult `json:"checks"`
}

type jsonResult struct {
	Status        string           `json:"status"`
	Mode          string           `json:"mode"`
	Time          string           `json:"time,omitempty"`
	ObservedValue *int64           `json:"observedValue,omitempty"`
	ObservedUnit  string           `json:"observedUnit,omitempty"`
	GraceEnds     string           `json:"graceEnds,omitempty"`
	Output        string           `json:"output,omitempty"`
	History       []jsonTransition `json:"history,omitzero"`
}

type jsonTransition struct {
	Time   string `json:"time"`
	From   string `json:"from"`
	To     string `json:"to"`
	Output string `json:"output,omitempty"`
}

func (a *answer) document(status Status) *document {
	doc := &document{Status: status.String(), Output: oneLine(a.obstacles), History: a.jsonHistory(a.history)}
	doc.Notes = a.notes()
	results := make([]jsonResult, len(a.findings))
	doc.Checks = make(map[string][]jsonResult, len(results))
	for i := range results {
		f, res := &a.findings[i], &results[i]
		if f.excluded {
			continue
		}
		doc.Checks[f.Name] = results[i : i+1]
		*res = jsonResult{Status: f.jsonStatus().String(), Mode: f.Mode.String(), Time: jsonTime(f.LastRun), GraceEnds: jsonTime(f.GraceEnds)}
		if ms := f.Duration.Milliseconds(); res.Time != "" {
			res.ObservedValue, res.ObservedUnit = &ms, "ms"
		}
		if f.needsWords() {
			res.Output = string(a.appendDetail(nil, f))
		}
		if a.withHistory {
			res.History = a.jsonHistory(f.history)
		}
	}
	return doc
}

func (a *answer) jsonHistory(history []Transition) []jsonTransition {
	all := make([]jsonTransition, len(history))
	for i, t := range history {
		if all[i] = (jsonTransition{Time: jsonTime(t.Time), From: t.From.String(), To: t.To.String()}); t.Err != nil {
			all[i].Output = a.cause(t.Err, t.Reason)
		}
	}
	return all
}

// jsonStatus fits a finding to the format, which has no "pending".
func (f *finding) jsonStatus() Status {
	switch {
	case f.blocks:
		return Fail
	case f.Status == Pending, f.Mode == Off:
		return Warn
	default:
		return f.Status
	}
}

func jsonTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano)
}
