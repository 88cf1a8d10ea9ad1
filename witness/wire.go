package witness

import (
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
)

// A reply holds no error text and no wall-clock time, so it leaks nothing and
// needs no clocks to agree.
type reply struct {
	Version    int    `json:"version"`
	Name       string `json:"name"`
	ID         string `json:"id"`
	Result     string `json:"result"` // "pass", "fail" or "none"
	Age        *int64 `json:"ageNanos"`
	EverPassed bool   `json:"everPassed"`
}

// ServeHTTP tells a peer the inner checker's latest result. It never runs it.
func (c *Checker) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	probemark.Mark(req)
	w.Header().Set("Cache-Control", "no-store")
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "method not allowed: use GET", http.StatusMethodNotAllowed)
		return
	}
	if c.cfg.Token != "" && !equalSecrets(req.Header.Get("Authorization"), "Bearer "+c.cfg.Token) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "the witness token is missing or wrong", http.StatusUnauthorized)
		return
	}
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()

	r := reply{Version: wireVersion, Name: c.cfg.Name, ID: c.id, Result: "none", Age: new(int64), EverPassed: last.everPassed}
	if !last.began.IsZero() {
		r.Result, *r.Age = "fail", int64(time.Since(last.began))
	}
	if last.ok {
		r.Result = "pass"
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = json.NewEncoder(w).Encode(r) // a peer that hangs up just lacks our vote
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
	result       // began is on our clock, and no later than the truth
}

func (a answer) fromPeer() bool { return a.err == nil && !a.self }

func (c *Checker) ask(ctx context.Context, url string) answer {
	var header http.Header
	if c.cfg.Token != "" {
		header = http.Header{"Authorization": {"Bearer " + c.cfg.Token}}
	}
	sent := time.Now()
	status, body, err := c.client.Get(ctx, url, header, maxReplyLen+1)
	if err != nil {
		return answer{url: url, err: err, silent: status == 0 && isSilence(err)}
	}
	r, err := c.parse(status, body)
	if err != nil {
		return answer{url: url, err: err}
	}
	return answer{url: url, id: r.ID, self: r.ID == c.id, result: result{
		began:      sent.Add(-time.Duration(*r.Age)),
		ok:         r.Result == "pass",
		everPassed: r.EverPassed && r.Result != "none",
	}}
}

func (c *Checker) parse(status int, body []byte) (r reply, _ error) {
	switch {
	case status != http.StatusOK:
		return r, fmt.Errorf("status %d %s", status, http.StatusText(status))
	case len(body) > maxReplyLen:
		return r, errors.New("the reply is longer than 4 KiB")
	case json.Unmarshal(body, &r) != nil || r.Version == 0:
		return r, errors.New("the reply is not a witness's")
	case r.Version != wireVersion:
		return r, fmt.Errorf("the reply has version %d, and only %d is understood", r.Version, wireVersion)
	case r.Name != c.cfg.Name:
		return r, fmt.Errorf("the reply is from %s, not %s", safetext.Quote(r.Name), safetext.Quote(c.cfg.Name))
	case r.ID == "" || r.Age == nil || *r.Age < 0 || r.Result != "pass" && r.Result != "fail" && r.Result != "none":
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
