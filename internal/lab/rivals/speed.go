package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/health/health"
)

var errDown = errors.New("down: password hunter2")

// A sink is a ResponseWriter that costs next to nothing. As with a real one,
// each request begins with no headers.
type sink struct {
	header http.Header
	code   int
}

func (s *sink) Header() http.Header               { return s.header }
func (s *sink) WriteHeader(code int)              { s.code = code }
func (s *sink) Write(p []byte) (int, error)       { return len(p), nil }
func (s *sink) WriteString(p string) (int, error) { return len(p), nil }

// prober returns a function that sends the kubelet's request, and returns the status.
func prober(h http.Handler, target string) func() int {
	req, w := httptest.NewRequest(http.MethodGet, target, nil), &sink{header: http.Header{}}
	req.Header = http.Header{"User-Agent": {"kube-probe/1.37"}, "Accept": {"*/*"}, "Connection": {"close"}}
	return func() int {
		clear(w.header)
		w.code = http.StatusOK
		h.ServeHTTP(w, req)
		return w.code
	}
}

func floor(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = w.Write([]byte("ok"))
}

// bench returns the time and allocations of op, as "ns allocs": the best of five
// runs, since noise only ever adds time.
func bench(parallel bool, newOp func() func()) string {
	testing.Init()
	must(flag.Set("test.benchtime", "60ms"))
	best, allocs := math.Inf(1), int64(0)
	for range 5 {
		r := testing.Benchmark(func(b *testing.B) {
			if parallel {
				b.RunParallel(func(pb *testing.PB) {
					for op := newOp(); pb.Next(); {
						op()
					}
				})
				return
			}
			for op := newOp(); b.Loop(); {
				op()
			}
		})
		best, allocs = min(best, float64(r.T)/float64(r.N)), r.AllocsPerOp()
	}
	return fmt.Sprint(best, allocs)
}

func benchHandler(h http.Handler, target string, parallel bool) string {
	return bench(parallel, func() func() {
		probe := prober(h, target)
		return func() { probe() }
	})
}

// A question is one kind of answer to time.
type question struct {
	title                    string
	checks                   int
	fails, details, parallel bool
	target                   func(service) string // nil: the call that asks "is it healthy?"
}

var questions = []question{
	{title: "Passing probe", checks: 10, target: plain},
	{title: "Passing probe", checks: 10_000, target: plain},
	{title: "Passing probe, parallel", checks: 10, parallel: true, target: plain},
	{title: `"Is it healthy?"`, checks: 10},
	{title: "Failing probe", checks: 10, fails: true, target: plain},
	{title: "JSON with each check", checks: 10, details: true, target: func(s service) string { return s.json }},
}

func plain(s service) string { return s.plain }

func (q question) measure(lib library, checks int) string {
	var calls atomic.Int64
	var counting atomic.Bool
	counting.Store(true)
	svc := lib.start(setup{checks: checks, period: time.Hour, timeout: time.Minute, terse: !q.details, check: func(context.Context) error {
		if counting.Load() {
			calls.Add(1)
		}
		if q.fails {
			return errDown
		}
		return nil
	}})
	if q.target == nil && svc.healthy == nil || q.target != nil && q.target(svc) == "" {
		return ""
	}
	// Time the steady state: every check has run, and the answer is the right one.
	for probe := prober(svc.handler, svc.plain); (probe() == http.StatusOK) == q.fails || calls.Load() < int64(checks); {
		time.Sleep(10 * time.Millisecond)
	}
	counting.Store(false)
	if q.target == nil {
		return bench(q.parallel, func() func() { return func() { svc.healthy() } })
	}
	return benchHandler(svc.handler, q.target(svc), q.parallel)
}

// A timing is the result of a cell made with bench.
type timing struct {
	ns     float64
	allocs int
	note   string // why there is none
}

func timeCell(c cell) (t timing) {
	out, err := c(30 * time.Second)
	if err != nil {
		t.note = err.Error()
	} else if _, err := fmt.Sscan(out, &t.ns, &t.allocs); err != nil {
		t.note = "none"
	}
	return t
}

func (t timing) String() string {
	if t.note != "" {
		return t.note
	}
	unit, ns := "ns", t.ns
	for _, larger := range []string{"µs", "ms"} {
		if ns >= 1000 {
			unit, ns = larger, ns/1000
		}
	}
	return fmt.Sprintf("%.3g %s, %d allocs", ns, unit, t.allocs)
}

func (t timing) against(base timing) string {
	switch ratio := t.ns / base.ns; {
	case t.note != "":
		return t.note
	case ratio < 10:
		return fmt.Sprintf("%.2f×", ratio)
	default:
		return fmt.Sprintf("%.0f×", ratio)
	}
}

func speedTable() func() {
	type line struct {
		title  string
		checks int
		floor  cell // nil if it does not apply
		cells  []cell
	}
	var lines []line
	for _, q := range questions {
		l := line{title: q.title, checks: q.checks}
		if q.target != nil && !q.fails && !q.details {
			l.floor = newCell("floor"+q.title, func() string { return benchHandler(http.HandlerFunc(floor), "/", q.parallel) })
		}
		for _, lib := range libraries {
			l.cells = append(l.cells, newCell(fmt.Sprint(q.title, q.checks, lib.name), func() string { return q.measure(lib, q.checks) }))
		}
		lines = append(lines, l)
	}
	beat := newCell("beat", func() string { return bench(false, func() func() { return health.NewHeartbeat(time.Second).Beat }) })

	return func() {
		header("Speed. The other columns are times our time.", append([]string{"Answer", "Checks", us, "floor"}, libraryNames()[1:]...)...)
		for _, l := range lines {
			ours := timeCell(l.cells[0])
			texts := []string{l.title, fmt.Sprint(l.checks), ours.String(), ""}
			if l.floor != nil {
				texts[3] = timeCell(l.floor).against(ours)
			}
			for _, c := range l.cells[1:] {
				texts = append(texts, timeCell(c).against(ours))
			}
			row(texts...)
		}
		fmt.Println("\nHeartbeat.Beat:", timeCell(beat))
	}
}
