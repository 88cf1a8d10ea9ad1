package witness

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/health/health/internal/probemark"
	"github.com/health/health/internal/safetext"
)

// This file is both ends of the exchange between replicas.

const (
	// wireVersion changes only if the meaning of a field does. New fields need
	// no new version: readers ignore those that they do not know.
	wireVersion = 1
	maxReplyLen = 4 << 10
	maxNameLen  = 128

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

	Able   bool                  `json:"able"`
	Checks map[string]wireResult `json:"checks"`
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

// ServeHTTP tells a peer each inner checker's latest result, and whether this
// replica can take traffic. It runs no checker.
func (f *Fleet) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	probemark.Mark(req)
	w.Header().Set("Cache-Control", "no-store")
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "method not allowed: use GET", http.StatusMethodNotAllowed)
		return
	}
	if f.cfg.Token != "" && !equalSecrets(req.Header.Get("Authorization"), "Bearer "+f.cfg.Token) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "the witness token is missing or wrong", http.StatusUnauthorized)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = json.NewEncoder(w).Encode(f.reply()) // a peer that hangs up just lacks our vote
}

func (f *Fleet) reply() reply {
	f.mu.Lock()
	now := time.Now()
	r := reply{Version: wireVersion, Name: f.cfg.Name, ID: f.id, wireResult: f.overallLocked(now).encode(now), Checks: map[string]wireResult{}}
	var inOutage []string
	for _, g := range f.guards {
		if r.Checks[g.name] = g.last.encode(now); g.outage != nil {
			inOutage = append(inOutage, g.check)
		}
	}
	f.mu.Unlock()
	r.Able = f.able(inOutage)
	return r
}

// overallLocked returns the worst result of the guards that run. Nobody votes by
// it, but it tells a peer whether we are worth asking again.
func (f *Fleet) overallLocked(now time.Time) (worst result) {
	rank := func(r result) int {
		switch {
		case r.ok:
			return 0
		case !r.everPassed:
			return 1
		}
		return 2
	}
	for _, g := range f.guards {
		if !g.runsLocked(now) {
			continue
		}
		if order := cmp.Or(rank(g.last)-rank(worst), worst.began.Compare(g.last.began)); order > 0 || worst.began.IsZero() {
			worst = g.last
		}
	}
	return worst
}

// equalSecrets compares hashes, so that not even the length shows in the time.
func equalSecrets(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

// An answer is what came of asking one address.
type answer struct {
	url          string
	err          error // why it is no vote
	silent, self bool
	id           string
	unable       bool // it says that it cannot take traffic
	result            // of all its checks together
	checks       map[string]result
}

func (a answer) fromPeer() bool { return a.err == nil && !a.self }

func (f *Fleet) ask(ctx context.Context, url string) answer {
	var header http.Header
	if f.cfg.Token != "" {
		header = http.Header{"Authorization": {"Bearer " + f.cfg.Token}}
	}
	sent := time.Now()
	status, body, err := f.client.Get(ctx, url, header, maxReplyLen+1)
	if err != nil {
		return answer{url: url, err: err, silent: status == 0 && isSilence(err)}
	}
	r, err := f.parse(status, body)
	if err != nil {
		return answer{url: url, err: err}
	}
	a := answer{url: url, id: r.ID, self: r.ID == f.id, unable: !r.Able, result: r.decode(sent), checks: map[string]result{}}
	for name, w := range r.Checks {
		if !w.malformed() {
			a.checks[name] = w.decode(sent)
		}
	}
	return a
}

func (f *Fleet) parse(status int, body []byte) (r reply, _ error) {
	switch {
	case status != http.StatusOK:
		return r, fmt.Errorf("status %d %s", status, http.StatusText(status))
	case len(body) > maxReplyLen:
		return r, errors.New("the reply is longer than 4 KiB")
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
