package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// A timeline probes the replicas over HTTP, prints what they answer, and
// compares it with what is expected. After an error it does nothing more.
type timeline struct {
	ctx   context.Context
	out   io.Writer
	urls  []string // the replicas under the left setup, then under the right
	start time.Time
	err   error

	states, printed string // as last probed, and as last printed
	cells           []string
	printedAt       time.Time
}

// The state of a replica is one letter.
const (
	ok        = 'o' // 200
	inGrace   = 'g' // 200, failing within grace
	warning   = 'w' // 200, with a warning
	unready   = 'X' // 503
	anyOf200  = '2' // in a pattern: o, g or w
	anything  = '?' // in a pattern
	cellWidth = 13
)

func newTimeline(ctx context.Context, out io.Writer, replicas []*replica, left, right setup) *timeline {
	t := &timeline{ctx: ctx, out: out, start: time.Now()}
	var titles, names []string
	for _, setup := range []setup{left, right} {
		for _, r := range replicas {
			for _, s := range r.services {
				if s.setup == setup {
					t.urls, names = append(t.urls, s.url), append(names, r.name)
				}
			}
		}
		titles = append(titles, fmt.Sprintf("%-*s", len(replicas)*cellWidth, setup))
	}
	t.row("", titles)
	t.row("time", names)
	return t
}

func (t *timeline) row(label string, cells []string) {
	line := fmt.Sprintf("%6s ", label)
	for i, cell := range cells {
		if i%(len(cells)/2) == 0 {
			line += "| "
		}
		line += fmt.Sprintf("%-*s", cellWidth, cell)
	}
	fmt.Fprintln(t.out, strings.TrimRight(line, " "))
}

// event announces something, and makes it happen.
func (t *timeline) event(text string, happen func() error) {
	if t.err == nil {
		fmt.Fprintf(t.out, "%5.1fs > %s\n", time.Since(t.start).Seconds(), text)
		t.err = happen()
	}
}

// until probes until the states match goal. Meanwhile they must match always.
func (t *timeline) until(goal, always string) {
	t.probeWhile(always, "the states "+goal, func() bool { return !matches(t.states, goal) })
}

// hold probes for d. The states must match always.
func (t *timeline) hold(d time.Duration, always string) {
	end := time.Now().Add(d)
	t.probeWhile(always, "time to pass", func() bool { return time.Now().Before(end) })
}

func (t *timeline) probeWhile(always, awaited string, more func() bool) {
	for t.err == nil {
		t.err = t.probeAll()
		switch {
		case t.ctx.Err() != nil:
			t.err = fmt.Errorf("waiting for %s: %w", awaited, context.Cause(t.ctx))
		case t.err != nil:
		case !matches(t.states, always):
			t.print(0)
			t.err = fmt.Errorf("wrong answer in the last row: got the states %s, want %s", t.states, always)
		case !more():
			t.print(0)
			return
		default:
			t.print(700 * time.Millisecond)
			time.Sleep(50 * time.Millisecond)
		}
	}
}

func (t *timeline) probeAll() error {
	t.states, t.cells = "", nil
	for _, url := range t.urls {
		state, cell, err := probe(t.ctx, url)
		if err != nil {
			return err
		}
		t.states, t.cells = t.states+string(state), append(t.cells, cell)
	}
	return nil
}

// print adds a row if a state has changed and the last row is at least gap old,
// or to count a grace window down.
func (t *timeline) print(gap time.Duration) {
	age := time.Since(t.printedAt)
	if t.states != t.printed && age >= gap || strings.ContainsRune(t.states, inGrace) && age > 2*time.Second {
		t.row(fmt.Sprintf("%.1fs", time.Since(t.start).Seconds()), t.cells)
		t.printed, t.printedAt = t.states, time.Now()
	}
}

// matches compares states with a pattern, in which spaces mean nothing.
func matches(states, pattern string) bool {
	for i, want := range strings.ReplaceAll(pattern, " ", "") {
		got := rune(states[i])
		if want != got && want != anything && (want != anyOf200 || got == unready) {
			return false
		}
	}
	return true
}

func probe(ctx context.Context, url string) (state rune, cell string, _ error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/readyz?format=json", nil)
	if err != nil {
		return 0, "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	var doc struct {
		Checks struct {
			Etcd [1]struct {
				Status    string
				GraceEnds time.Time
			}
		}
	}
	if err := json.NewDecoder(resp.Body).Decode(&doc); err != nil {
		return 0, "", err
	}
	switch etcd := doc.Checks.Etcd[0]; {
	case resp.StatusCode != http.StatusOK:
		return unready, fmt.Sprint(resp.StatusCode, " UNREADY"), nil
	case !etcd.GraceEnds.IsZero():
		return inGrace, fmt.Sprintf("200 %.0fs left", max(time.Until(etcd.GraceEnds), 0).Seconds()), nil
	case etcd.Status != "pass":
		return warning, "200 warning", nil
	default:
		return ok, "200", nil
	}
}
