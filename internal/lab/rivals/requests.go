package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/sony/gobreaker/v2"

	"github.com/health/health/traffic"
)

// requestTable times what is on the path of every request.
func requestTable() func() {
	type line struct {
		title        string
		ours, theirs cell
	}
	var lines []line
	for _, parallel := range []bool{true, false} {
		how := map[bool]string{true: ", parallel", false: ""}[parallel]
		record := func(op func()) string { return bench(parallel, func() func() { return op }) }
		serve := func(h http.Handler) string {
			return bench(parallel, func() func() {
				w, req := &sink{header: http.Header{}}, httptest.NewRequest(http.MethodGet, "/orders", nil)
				return func() { h.ServeHTTP(w, req) }
			})
		}
		app := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK) })
		requests, breaker := traffic.New(nil, traffic.Config{}), gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{})
		guard := func(work func()) {
			_, _ = breaker.Execute(func() (struct{}, error) { work(); return struct{}{}, nil })
		}
		lines = append(lines, line{
			"Record" + how,
			newCell("record"+how, func() string { return record(func() { requests.Record(nil) }) }),
			newCell("breaker"+how, func() string { return record(func() { guard(func() {}) }) }),
		}, line{
			"Wrap" + how,
			newCell("wrap"+how, func() string { return serve(requests.Wrap(app)) }),
			newCell("wrap breaker"+how, func() string {
				return serve(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { guard(func() { app(w, req) }) }))
			}),
		})
	}
	return func() {
		header("Counting a request. The last column is times our time.", "What", us, "gobreaker")
		for _, l := range lines {
			ours := timeCell(l.ours)
			row(l.title, fmt.Sprint(ours), timeCell(l.theirs).against(ours))
		}
	}
}
