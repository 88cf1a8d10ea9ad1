package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// A verdict is a replica's answer to GET /readyz: a letter for patterns, and a cell for people.
type verdict struct {
	state rune
	cell  string
}

const (
	ok       = 'o' // 200
	inGrace  = 'g' // 200, failing within grace
	warning  = 'w' // 200, with a warning
	unready  = 'X' // 503
	absent   = '-' // no answer
	anyOf200 = '2' // in a pattern: o, g or w
	anything = '?' // in a pattern
)

var down = verdict{absent, "-"}

func matches(states, pattern string) bool {
	for i, want := range pattern {
		got := rune(states[i])
		if want != got && want != anything && (want != anyOf200 || got == unready || got == absent) {
			return false
		}
	}
	return true
}

func probe(ctx context.Context, addr string) verdict {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/readyz?format=json", nil)
	if err != nil {
		return down
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return down
	}
	defer resp.Body.Close()
	var doc struct {
		Status string
		Checks struct {
			Routes [1]struct{ GraceEnds time.Time }
		}
	}
	err = json.NewDecoder(resp.Body).Decode(&doc)
	switch graceEnds := doc.Checks.Routes[0].GraceEnds; {
	case err != nil:
		return down
	case resp.StatusCode != http.StatusOK:
		return verdict{unready, fmt.Sprint(resp.StatusCode, " UNREADY")}
	case !graceEnds.IsZero():
		return verdict{inGrace, fmt.Sprintf("200 %.0fs left", max(time.Until(graceEnds), 0).Seconds())}
	case doc.Status != "pass":
		return verdict{warning, "200 warning"}
	}
	return verdict{ok, "200"}
}

// watch is one replica's kubelet: it probes, and tells the client who is ready.
func (s *stage) watch(ctx context.Context, i int, r *replica) {
	for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
		v := probe(context.WithoutCancel(ctx), r.settings.HTTP)
		// A pod's successor has another address. Here it has the same, and the client's
		// connection may still be waiting to try again.
		s.mu.Lock()
		wasAbsent := s.seen[i] == down
		s.mu.Unlock()
		if wasAbsent && s.client.pool.Probe(ctx, r.settings.GRPC) != nil {
			continue
		}
		s.mu.Lock()
		s.seen[i] = v
		var ready []string
		for j, other := range s.replicas() {
			if matches(string(s.seen[j].state), string(anyOf200)) {
				ready = append(ready, other.settings.GRPC)
			}
		}
		s.client.sendTo(ready)
		s.mu.Unlock()
	}
}

func (s *stage) states() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string([]rune{s.seen[0].state, s.seen[1].state, s.seen[2].state})
}

// print adds a row if something has changed: now, or once the last row is a second old.
func (s *stage) print(now bool) {
	calls, lost := s.client.tally()
	news := fmt.Sprint(s.states(), len(lost))
	s.mu.Lock()
	defer s.mu.Unlock()
	if news != s.printed && (now || time.Since(s.printedAt) > time.Second) {
		s.row(fmt.Sprintf("%.1fs", time.Since(s.start).Seconds()), s.seen[0].cell, s.seen[1].cell, s.seen[2].cell, fmt.Sprintf("%5d %5d", calls, len(lost)))
		s.printed, s.printedAt = news, time.Now()
	}
}

func (s *stage) row(label, a, b, c, calls string) {
	fmt.Fprintln(s.out, strings.TrimRight(fmt.Sprintf("%6s | %-13s%-13s%-13s| %s", label, a, b, c, calls), " "))
}
