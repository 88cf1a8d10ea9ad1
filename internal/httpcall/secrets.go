package httpcall

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// This file keeps what could be a secret out of errors.

// Parse parses an http or https URL. Its error repeats nothing of it.
func Parse(target string) (*url.URL, error) {
	u, err := url.Parse(target)
	if err != nil || !isHTTP(u) || u.Hostname() == "" {
		return nil, errors.New("the URL is not of the form http[s]://host[:port]/path")
	}
	if u.Port() != "" && !validate.Port(u.Port()) {
		return nil, errors.New("the URL's port is not from 1 to 65535")
	}
	return u, nil
}

func isHTTP(u *url.URL) bool { return u.Scheme == "http" || u.Scheme == "https" }

// Redact returns a URL's scheme and host, and its path if that is made of plain words.
func Redact(target string) string {
	u, err := url.Parse(target)
	if err != nil {
		return "a malformed URL"
	}
	path := u.EscapedPath()
	if !isPlain(path) {
		path = "/..."
	}
	return safetext.Line(u.Scheme+"://"+u.Host+path, 256)
}

// plainSegments are the well-known parts of a path, which can be no secret.
var plainSegments = []string{
	"-", "_cluster", "actuator", "api", "health", "healthcheck", "healthy", "healthz", "live", "liveness", "livez",
	"metrics", "ping", "ready", "readiness", "readyz", "startupz", "status", "up", "v1", "v2", "witness",
}

func isPlain(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" && !slices.Contains(plainSegments, segment) {
			return false
		}
	}
	return true
}

// A scrubbed error has another text than the one that it wraps.
type scrubbed struct {
	text string
	err  error
}

func (s *scrubbed) Error() string { return s.text }
func (s *scrubbed) Unwrap() error { return s.err }

// scrub returns a transport's error without what it repeats of the request or the answer.
func scrub(err error, req *http.Request) error {
	var wrapper *url.Error
	for errors.As(err, &wrapper) && wrapper.Err != nil {
		err = wrapper.Err
	}
	text := safetext.Error(err, 1024)
	// net/http quotes what it cannot parse, or puts it after a colon.
	if before, _, quotes := strings.Cut(text, `"`); quotes && !strings.Contains(before, "x509: ") {
		text = strings.TrimRight(before, ": ")
	}
	if i := strings.Index(text, "malformed "); i >= 0 {
		what, _, _ := strings.Cut(text[i:], ":")
		text = text[:i] + what
	}
	password, _ := req.URL.User.Password()
	secrets := []string{req.URL.User.String(), password, req.URL.RawQuery}
	if !isPlain(req.URL.EscapedPath()) {
		secrets = append(secrets, req.URL.EscapedPath(), req.URL.Path)
	}
	for name, values := range req.Header {
		if name != "Host" {
			secrets = append(secrets, values...)
		}
	}
	for _, secret := range secrets {
		if len(secret) > 3 {
			text = strings.ReplaceAll(text, secret, "...")
		}
	}
	return &scrubbed{text, err}
}
