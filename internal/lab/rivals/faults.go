package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"
)

// A fault is staged for a library in its default mode, behind a real server.
type fault struct {
	title string
	stage func(library) string
}

var faults = []fault{
	{"A check hangs", hang},
	{"A check panics", crash},
	{"Dependency calls for 1,000 probes", flood},
	{"Never passed, with 60 s of grace if offered", neverPassed},
	{"Error text", errorText},
	{"Ready after the dependency appears, 250 ms after start", func(lib library) string { return appears(lib, 250*time.Millisecond, 0) }},
	{"The same, 30 to 40 s after start", func(lib library) string { return appears(lib, 30*time.Second, 10*time.Second) }},
}

func faultTable() func() {
	table := make([][]cell, len(faults))
	for i, f := range faults {
		for _, lib := range libraries {
			table[i] = append(table[i], newCell(f.title+lib.name, func() string { return f.stage(lib) }))
		}
	}
	return func() {
		header("Faults.", append([]string{""}, libraryNames()...)...)
		for i, f := range faults {
			texts := []string{f.title}
			for _, c := range table[i] {
				text, err := c(time.Minute)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok && strings.Contains(string(exit.Stderr), "panic: "+stagedPanic) {
					text = "the process dies"
				} else {
					must(err)
				}
				texts = append(texts, text)
			}
			row(texts...)
		}
	}
}

// A site is a service behind a server, which lasts as long as the process.
type site struct {
	service
	url string
}

func serve(lib library, s setup) site {
	s.checks, s.timeout = 1, 100*time.Millisecond
	svc := lib.start(s)
	server := httptest.NewUnstartedServer(svc.handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	return site{svc, server.URL}
}

// get returns the status or what came instead, and the body.
func (s site) get(target string) (status, body string) {
	client := http.Client{Timeout: 500 * time.Millisecond, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(s.url + target)
	if errors.Is(err, context.DeadlineExceeded) {
		return "no reply", ""
	} else if err != nil {
		return "connection dropped", ""
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode), string(text)
}

func (s site) status() string {
	status, _ := s.get(s.plain)
	return status
}

func (s site) passes() bool { return s.status() == "200" }

// turnsBad passes until the service is ready, then does something else. It
// returns the status after ten more probes.
func turnsBad(lib library, bad func()) string {
	var now atomic.Bool
	s := serve(lib, setup{period: 50 * time.Millisecond, check: func(context.Context) error {
		if now.Load() {
			bad()
		}
		return nil
	}})
	if !within(5*time.Second, s.passes) {
		return "never ready"
	}
	now.Store(true)
	for range 10 {
		time.Sleep(200 * time.Millisecond)
		s.status()
	}
	return s.status()
}

func hang(lib library) string {
	var stuck atomic.Int32
	status := turnsBad(lib, func() {
		stuck.Add(1)
		select {}
	})
	return fmt.Sprintf("%s; goroutines stuck: %d", status, stuck.Load())
}

const stagedPanic = "staged"

func crash(lib library) string { return turnsBad(lib, func() { panic(stagedPanic) }) }

func flood(lib library) string {
	var calls atomic.Int32
	s := serve(lib, setup{period: time.Hour, check: func(context.Context) error { calls.Add(1); return nil }})
	within(5*time.Second, s.passes)
	before := calls.Load()
	for range 1000 {
		s.status()
	}
	return fmt.Sprint(calls.Load() - before)
}

func serveFailing(lib library, grace time.Duration) site {
	s := serve(lib, setup{period: 50 * time.Millisecond, grace: grace, check: func(context.Context) error { return errDown }})
	time.Sleep(500 * time.Millisecond)
	return s
}

func neverPassed(lib library) string { return serveFailing(lib, time.Minute).status() }

func errorText(lib library) string {
	s := serveFailing(lib, 0)
	for _, target := range []string{s.plain, s.verbose, s.json, s.single} {
		if _, body := s.get(target); target != "" && strings.Contains(body, "hunter2") {
			if target == s.plain {
				return "public"
			}
			return "public at " + target
		}
	}
	return "withheld"
}

// appears returns the mean wait of 20 services with a period of 10s, whose
// dependencies appear at even steps from after to after+spread.
func appears(lib library, after, spread time.Duration) string {
	const trials = 20
	waits := make(chan time.Duration)
	for i := range time.Duration(trials) {
		go func() {
			at := time.Now().Add(after + spread*i/trials)
			s := serve(lib, setup{period: 10 * time.Second, check: func(context.Context) error {
				if time.Now().Before(at) {
					return errDown
				}
				return nil
			}})
			for time.Sleep(time.Until(at)); !s.passes(); {
				time.Sleep(2 * time.Millisecond)
			}
			waits <- time.Since(at)
		}()
	}
	var mean time.Duration
	for range trials {
		mean += <-waits / trials
	}
	if mean < time.Second {
		return fmt.Sprint(mean.Milliseconds(), " ms")
	}
	return fmt.Sprintf("%.1f s", mean.Seconds())
}
