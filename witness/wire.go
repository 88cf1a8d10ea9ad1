package witness

import "time"

// This file is the form of a reply.

const (
	// wireVersion changes only if the meaning of a field does. New fields need
	// no new version: readers ignore those that they do not know.
	wireVersion = 1
	maxReplyLen = 4 << 10
	maxNameLen  = 128

	stateHeader = "Witness-State" // asks for the state too
	maxStateLen = 8 << 10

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
	State  *state               `json:"state,omitempty"`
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
