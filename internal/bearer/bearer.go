// Package bearer holds a secret that replicas share, and that can change while they run.
package bearer

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// overlap is how long a token that has been replaced still counts. A Secret's files
	// reach the pods of one fleet up to a minute and a half apart.
	overlap = 5 * time.Minute

	maxReplaced = 3
)

// Validate reports a token that a header cannot carry. Its error repeats none of it.
func Validate(token string) error {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return errors.New("must be printable ASCII, without spaces or a line end")
	}
	return nil
}

// Tokens are the present token and those that it has lately replaced. An empty token
// stands for having none. They are safe for concurrent use.
type Tokens struct {
	mu       sync.Mutex
	present  string
	replaced []replaced // The newest comes first.
}

type replaced struct {
	token string
	at    time.Time
}

// New returns tokens that have replaced none.
func New(token string) *Tokens { return &Tokens{present: token} }

// Set replaces the present token.
func (t *Tokens) Set(token string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if token == t.present {
		return
	}
	t.replaced = slices.Insert(t.replaced, 0, replaced{t.present, time.Now()})
	t.replaced = t.replaced[:min(len(t.replaced), maxReplaced)]
	t.present = token
}

// Valid returns the tokens that count, the present one first.
func (t *Tokens) Valid() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	valid := []string{t.present}
	for _, old := range t.replaced {
		if time.Since(old.at) < overlap && !slices.Contains(valid, old.token) {
			valid = append(valid, old.token)
		}
	}
	return valid
}

// AreOptional reports whether having no token counts.
func (t *Tokens) AreOptional() bool { return slices.Contains(t.Valid(), "") }

// AreIn reports whether a request carries a token that counts.
func (t *Tokens) AreIn(req *http.Request) bool {
	given := req.Header.Get("Authorization")
	return slices.ContainsFunc(t.Valid(), func(token string) bool {
		return token != "" && equalSecrets(given, "Bearer "+token)
	})
}

// equalSecrets compares hashes, so that not even the length shows in the time.
func equalSecrets(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
