package witness

import (
	"encoding/base64"
	"encoding/json"
	"time"
)

// This file is the form of a reply.

const (
	// wireVersion changes only if the meaning of a field does. New fields need
	// no new version: readers ignore those that they do not know.
	wireVersion = 1
	maxReplyLen = 4 << 10
	maxNameLen  = 128

	// Anything large goes only to a peer that asks for it, with one of these headers. It does
	// not count towards maxReplyLen.
	stateHeader    = "Witness-State"
	questionHeader = "Witness-Question"

	maxQuestionLen = 2 << 10
	maxAnswerLen   = 24 << 10
	maxWholeLen    = 48 << 10

	// entryOverhead is the most that a check takes in a reply, beside its name.
	entryOverhead = 75

	// maxEntriesLen is how much all the checks may take, which leaves room for the rest.
	maxEntriesLen = 3000
)

// A reply holds no error text and no wall-clock time, so it leaks nothing and
// needs no clocks to agree.
type reply struct {
	Version    int    `json:"version"`
	Name       string `json:"name"`
	ID         string `json:"id"`
	wireResult        // of all the checks together

	Able   bool                 `json:"able"`
	Out    bool                 `json:"out,omitempty"` // not ready
	Checks map[string]wireCheck `json:"checks"`
	Away   bool                 `json:"away,omitempty"` // out on purpose

	Detail json.RawMessage `json:"detail,omitempty"`
	State  json.RawMessage `json:"state,omitempty"`
}

// A question is what a peer asks beyond the reply.
type question struct {
	ID      string `json:"id"`
	Version string `json:"version,omitempty"`

	// Text is for the comparison that Topic names.
	Topic string          `json:"topic,omitempty"`
	Text  json.RawMessage `json:"text,omitempty"`

	// Invite asks for a share of the clients within that time.
	Invite time.Duration `json:"inviteNanos,omitempty"`

	State bool `json:"-"` // It has a header of its own.
}

func (q question) encode() string {
	text, _ := json.Marshal(q) // Text that is no JSON gives an empty question, which gets no answer.
	return base64.StdEncoding.EncodeToString(text)
}

func decodeQuestion(header string) (q question, ok bool) {
	if header == "" || len(header) > maxQuestionLen {
		return q, false
	}
	text, err := base64.StdEncoding.DecodeString(header)
	return q, err == nil && json.Unmarshal(text, &q) == nil && q.ID != ""
}

// A detail is the part of a reply that only a trusted peer gets, and only if it asks.
type detail struct {
	Version string `json:"version,omitempty"`

	// Refused names the checks that fail for their credentials. Nil means that the peer does not say.
	Refused []string `json:"refused"`

	// Work names the checks that stand for real work, and not for a dependency.
	Work []string `json:"work,omitempty"`

	// Answer is that of the comparison that Topic names.
	Topic  string          `json:"topic,omitempty"`
	Answer json.RawMessage `json:"answer,omitempty"`
}

type wireCheck struct {
	wireResult

	// These are present where the check's groups make them differ from the replica's.
	Able *bool `json:"able,omitempty"`
	Out  bool  `json:"out,omitempty"`

	Leaving bool `json:"leaving,omitempty"` // see Evidence
}

type wireResult struct {
	Result     string `json:"result"` // "pass", "fail" or "none"
	Age        *int64 `json:"ageNanos"`
	EverPassed bool   `json:"everPassed"`
}

func (r result) encode(now time.Time) wireResult {
	w := wireResult{Result: "none", Age: new(int64), EverPassed: r.everPassed}
	if r.began.IsZero() {
		return w
	}
	*w.Age = int64(now.Sub(r.began))
	w.Result = "fail"
	if r.ok {
		w.Result = "pass"
	}
	return w
}

func (w wireResult) malformed() bool {
	known := w.Result == "pass" || w.Result == "fail" || w.Result == "none"
	return !known || w.Age == nil || *w.Age < 0
}

// decode gives a result that began, on our clock, no later than it really did.
func (w wireResult) decode(sent time.Time) result {
	if w.Result == "none" {
		return result{}
	}
	return result{began: sent.Add(-time.Duration(*w.Age)), ok: w.Result == "pass", everPassed: w.EverPassed}
}
