package witness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/health/health/internal/safetext"
)

// This file is the form of a reply, and how one is asked for.

const (
	// wireVersion changes only if the meaning of a field does. New fields need
	// no new version: readers ignore those that they do not know.
	wireVersion = 1
	maxReplyLen = 4 << 10
	maxNameLen  = 128

	stateHeader = "Witness-State" // asks for the state too
	maxStateLen = 8 << 10

	entryOverhead = 75   // the most that a check takes in a reply, beside its name
	maxEntriesLen = 3000 // which leaves room for the rest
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
	if !r.began.IsZero() {
		w.Result, *w.Age = "fail", int64(now.Sub(r.began))
	}
	if r.ok {
		w.Result = "pass"
	}
	return w
}

func (w wireResult) malformed() bool {
	return w.Age == nil || *w.Age < 0 || w.Result != "pass" && w.Result != "fail" && w.Result != "none"
}

// decode gives a result that began, on our clock, no later than it really did.
func (w wireResult) decode(sent time.Time) result {
	if w.Result == "none" {
		return result{}
	}
	return result{began: sent.Add(-time.Duration(*w.Age)), ok: w.Result == "pass", everPassed: w.EverPassed}
}

// An answer is what came of asking one address.
type answer struct {
	url          string
	err          error // why it is no vote
	silent, self bool
	first        bool // it has the right of way, when both of us would leave
	id           string
	vote         // of all its checks together
	checks       map[string]vote
	state        *state // if it was asked for
}

type vote struct {
	result
	unable bool // it cannot take more traffic
	out    bool // it takes none
}

func (a answer) fromPeer() bool { return a.err == nil && !a.self }

func (f *Fleet) ask(ctx context.Context, url string, withState bool) answer {
	header, limit := http.Header{}, maxReplyLen
	if withState {
		header.Set(stateHeader, "yes")
		limit += maxStateLen
	}
	sent := time.Now()
	status, body, err := f.get(ctx, url, header, limit+1)
	if err != nil {
		return answer{url: url, err: err, silent: status == 0 && isSilence(err)}
	}
	r, err := f.parse(status, body, limit)
	if err != nil {
		return answer{url: url, err: err}
	}
	a := answer{url: url, id: r.ID, self: r.ID == f.id, first: r.ID < f.id, checks: map[string]vote{}, state: r.State}
	a.vote = vote{r.decode(sent), !r.Able, r.Out}
	for name, c := range r.Checks {
		v := vote{unable: a.unable, out: a.out}
		if c.Able != nil {
			v.unable, v.out = !*c.Able, c.Out
		}
		if !c.malformed() {
			v.result = c.decode(sent)
			v.leaving = c.Leaving
			a.checks[name] = v
		}
	}
	return a
}

// get asks with the present token, and then with any that the peer may still have.
func (f *Fleet) get(ctx context.Context, url string, header http.Header, limit int) (status int, body []byte, err error) {
	for _, token := range f.tokens.Valid() {
		header.Del("Authorization")
		if token != "" {
			header.Set("Authorization", "Bearer "+token)
		}
		status, body, err = f.client.Get(ctx, url, header, int64(limit))
		if status != http.StatusUnauthorized {
			break
		}
	}
	return status, body, err
}

func (f *Fleet) parse(status int, body []byte, limit int) (r reply, _ error) {
	switch {
	case status != http.StatusOK:
		return r, fmt.Errorf("status %d %s", status, http.StatusText(status))
	case len(body) > limit:
		return r, fmt.Errorf("the reply is longer than %d KiB", limit>>10)
	case json.Unmarshal(body, &r) != nil || r.Version == 0:
		return r, errors.New("the reply is not a witness's")
	case r.Version != wireVersion:
		return r, fmt.Errorf("the reply has version %d, and only %d is understood", r.Version, wireVersion)
	case r.Name != f.cfg.Name:
		return r, fmt.Errorf("the reply is from %s, not %s", safetext.Quote(r.Name), safetext.Quote(f.cfg.Name))
	case r.ID == "" || r.malformed():
		return r, errors.New("the reply is malformed")
	}
	return r, nil
}

// isSilence reports whether an error looks like our own network being gone. A
// refusal does not: something was there to refuse.
func isSilence(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		return true
	}
	var netErr net.Error
	if errors.As(err, &netErr) && netErr.Timeout() {
		return true
	}
	// The last three are Windows' numbers for the same.
	for _, errno := range []syscall.Errno{syscall.ENETDOWN, syscall.ENETUNREACH, syscall.EHOSTUNREACH, 10050, 10051, 10065} {
		if errors.Is(err, errno) {
			return true
		}
		// The resolver keeps only the text of its cause.
		var dnsErr *net.DNSError
		if errors.As(err, &dnsErr) && strings.HasSuffix(dnsErr.Err, errno.Error()) {
			return true
		}
	}
	return false
}
