package health

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/health/health/internal/probemark"
)

const (
	maxQueryLen  = 64 << 10
	maxExcludes  = 1000
	maxAcceptLen = 4 << 10
)

// A query is what a request asks of a probe handler.
type query struct {
	verbose, json, history bool
	exclude                []string // sorted, without repeats
}

// read fills q from the request. If the request cannot be served, it answers
// and returns false.
func (q *query) read(w http.ResponseWriter, req *http.Request) bool {
	probemark.Mark(req)
	switch req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
	default:
		w.Header().Set("Allow", "GET, HEAD, OPTIONS")
		respond(w, req, http.StatusMethodNotAllowed, textType, []byte("method not allowed: use GET, HEAD or OPTIONS\n"))
		return false
	}
	if accept := req.Header["Accept"]; len(accept) > 1 || len(accept) == 1 && accept[0] != "*/*" {
		q.json = prefersJSON(accept)
	}
	if req.URL.RawQuery == "" {
		return true
	}
	if err := q.parse(req.URL.RawQuery); err != nil {
		// 503, not 400: probers are promised one of two codes.
		respond(w, req, http.StatusServiceUnavailable, textType, []byte("request refused: "+err.Error()+"\n"))
		return false
	}
	return true
}

// parse ignores parameters that it does not know, such as a cache buster.
func (q *query) parse(raw string) error {
	if len(raw) > maxQueryLen {
		return errors.New("the query is longer than 64 KiB")
	}
	for pair := range strings.SplitSeq(raw, "&") {
		key, value, _ := strings.Cut(pair, "=")
		switch unescape(key) {
		case "verbose":
			q.verbose = true
		case "history":
			q.history, q.verbose = true, true
		case "format":
			q.json = strings.EqualFold(unescape(value), "json")
		case "exclude":
			if len(q.exclude) == maxExcludes {
				return errors.New("more than 1000 exclude parameters")
			}
			q.exclude = append(q.exclude, strings.TrimSpace(unescape(value)))
		}
	}
	slices.Sort(q.exclude)
	q.exclude = slices.Compact(q.exclude)
	return nil
}

// unescape leaves a malformed value as it is, to be reported as matching nothing.
func unescape(s string) string {
	if plain, err := url.QueryUnescape(s); err == nil {
		return plain
	}
	return s
}

// prefersJSON reports whether Accept names a JSON type, and ranks plain text no
// higher. Only the first 4 KiB are read.
func prefersJSON(accept []string) bool {
	var json, text float64
	budget := maxAcceptLen
	for _, line := range accept {
		line = line[:min(len(line), budget)]
		budget -= len(line)
		for item := range strings.SplitSeq(line, ",") {
			mediaType, params, _ := strings.Cut(item, ";")
			switch mediaType = strings.TrimSpace(mediaType); {
			case strings.EqualFold(mediaType, "application/health+json"), strings.EqualFold(mediaType, "application/json"):
				json = max(json, quality(params))
			case strings.EqualFold(mediaType, "text/plain"), strings.EqualFold(mediaType, "text/*"):
				text = max(text, quality(params))
			}
		}
	}
	return json > 0 && json >= text
}

// quality returns the q parameter, from 0 to 1. A malformed one is ignored.
func quality(params string) float64 {
	for param := range strings.SplitSeq(params, ";") {
		key, value, _ := strings.Cut(strings.TrimSpace(param), "=")
		if !strings.EqualFold(key, "q") {
			continue
		}
		if q, err := strconv.ParseFloat(value, 64); err == nil && q >= 0 {
			return min(q, 1)
		}
	}
	return 1
}
