package checkkit

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"regexp"
	"strings"
)

// A pool does not reveal its connection string, so these are the forms that one has.
var forms = regexp.MustCompile(strings.Join([]string{
	"`[^`]*=[^`]*`",                       // as pgx quotes it
	`"[^"]*" in connection info string"?`, // as lib/pq quotes a piece
	`\w+://(?:.*@)?\S*`,                   // a URL
	`\S*[^\s']@\S*`,                       // password@address, but not MySQL's 'user'@'host'
	`with args beginning with:.*`,         // as Redis quotes a login that it does not know
	`(?i:\b(?:\w*password|passwd|pwd|secret|token))\s*=\s*(?:'(?:\\.|[^'])*'|"[^"]*"|\{[^}]*\}|\S+)`,
}, "|"))

// A reworded error wraps a client's error without repeating all its text.
type reworded struct {
	text  string
	cause error
}

func (r *reworded) Error() string { return r.text }
func (r *reworded) Unwrap() error { return r.cause }

// HideConnectionString gives a database client's error a text that holds every cause, and no connection string.
func HideConnectionString(err error) error {
	var bad *url.Error
	text := forms.ReplaceAllLiteralString(fmt.Sprint(err), "[withheld]")
	// A parser's causes quote pieces of its input.
	isURLParser := errors.As(err, &bad) && bad.Op == "parse"
	if isURLParser || fmt.Sprintf("%T", err) == "*pgconn.ParseConfigError" {
		text = "the client cannot use the connection string"
		var file *fs.PathError
		if errors.As(err, &file) {
			text += ": " + file.Error()
		}
	}
	text = strings.TrimPrefix(text, "failed to connect to [withheld]:")
	text = strings.Join(strings.Fields(text), " ")
	return &reworded{text: text, cause: err}
}
