package health

import (
	"errors"
	"mime"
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
	accept := req.Header["Accept"]
	acceptsAnything := len(accept) == 1 && accept[0] == "*/*"
	if len(accept) > 0 && !acceptsAnything {
		q.json = prefersJSON(strings.Join(accept, ","))
	}
	if req.URL.RawQuery == "" {
		return true
	}
	if err := q.parse(req.URL.RawQuery); err != nil {
		// The code is 503 and not 400, because probers are promised one of two codes.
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
	values, _ := url.ParseQuery(raw) // It leaves out what is malformed, which can make no probe pass
	if len(values["exclude"]) > maxExcludes {
		return errors.New("more than 1000 exclude parameters")
	}
	q.history = values.Has("history")
	q.verbose = values.Has("verbose") || q.history
	if values.Has("format") {
		q.json = strings.EqualFold(values.Get("format"), "json")
	}
	for _, name := range values["exclude"] {
		q.exclude = append(q.exclude, strings.TrimSpace(name))
	}
	slices.Sort(q.exclude)
	q.exclude = slices.Compact(q.exclude)
	return nil
}

// prefersJSON reports whether Accept names a JSON type, and ranks plain text no
// higher. Only the first 4 KiB are read.
func prefersJSON(accept string) bool {
	var json, text float64
	for item := range strings.SplitSeq(accept[:min(len(accept), maxAcceptLen)], ",") {
		mediaType, params, _ := mime.ParseMediaType(item)
		quality, err := strconv.ParseFloat(params["q"], 64)
		if err != nil {
			quality = 1
		}
		switch mediaType {
		case "application/health+json", "application/json":
			json = max(json, quality)
		case "text/plain", "text/*":
			text = max(text, quality)
		}
	}
	return json > 0 && json >= text
}
