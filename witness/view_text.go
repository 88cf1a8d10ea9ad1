package witness

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"
)

// This file serves the view of the fleet, as a table or a document.

func (f *Fleet) serveView(w http.ResponseWriter, req *http.Request) {
	hasToken := f.tokens.AreIn(req)
	switch {
	case !hasToken && f.tokens.Valid()[0] == "":
		http.Error(w, "the view of the fleet needs a witness token, and this fleet has none", http.StatusForbidden)
	case !hasToken:
		refuseToken(w)
	case wantsJSON(req):
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(f.currentView()) // Whoever hangs up has lost interest.
	default:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		f.currentView().write(w)
	}
}

func wantsJSON(req *http.Request) bool {
	if format := req.URL.Query().Get("format"); format != "" {
		return strings.EqualFold(format, "json")
	}
	return strings.Contains(req.Header.Get("Accept"), "json")
}

func (v *view) write(w io.Writer) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var ready, able int
	for _, l := range v.Replicas {
		if l.Ready {
			ready++
		}
		if l.Able {
			able++
		}
		mark, summary := l.summary()
		fmt.Fprintf(table, "%s%s\t%s\t%s\n", mark, l.Address, l.Host, strings.Join(append([]string{summary}, l.details()...), "; "))
	}
	_ = table.Flush() // Whoever hangs up has lost interest.

	fmt.Fprintf(w, "%d replicas, %d ready, %d able to take more traffic; asked %v ago\n",
		len(v.Replicas), ready, able, time.Since(v.Time).Round(time.Second))
	if v.LeftOut > 0 {
		fmt.Fprintf(w, "left out: %d more that are listed, and were not asked\n", v.LeftOut)
	}
	if v.Note != "" {
		fmt.Fprintln(w, v.Note)
	}
}

func (l line) summary() (mark, words string) {
	switch {
	case l.Error != "":
		return "[?]", "no answer: " + l.Error
	case l.Able:
		return "[+]", "able"
	case l.Ready:
		return "[!]", "ready, but not able"
	default:
		return "[-]", "not ready"
	}
}

func (l line) details() (details []string) {
	if l.Version != "" {
		details = append(details, "version "+l.Version)
	}
	if l.Stage != "" {
		details = append(details, l.Stage)
	}
	for _, c := range l.Checks {
		text := c.Name + " " + c.Status
		if c.Reason != "" {
			text += ": " + c.Reason
		}
		if c.Detail != "" {
			text += " (" + c.Detail + ")"
		}
		if c.Observed {
			text += " (observed)"
		}
		details = append(details, text)
	}
	if l.More > 0 {
		details = append(details, fmt.Sprintf("and %d more", l.More))
	}
	return details
}
