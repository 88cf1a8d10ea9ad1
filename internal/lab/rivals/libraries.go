package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	sundheit "github.com/AppsFlyer/go-sundheit"
	sundheitchecks "github.com/AppsFlyer/go-sundheit/checks"
	sundheithttp "github.com/AppsFlyer/go-sundheit/http"
	alex "github.com/alexliesenfeld/health"
	hellofresh "github.com/hellofresh/health-go/v5"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/health/health"
)

// A setup is what each library is asked to do.
type setup struct {
	checks          int
	check           func(context.Context) error
	period, timeout time.Duration
	grace           time.Duration
	terse           bool // choose the fastest mode, not the default
}

// A service is a library, running. What it lacks is nil or empty.
type service struct {
	handler http.Handler
	healthy func() bool

	// The targets that give each kind of answer.
	plain, verbose, json, single string
}

type library struct {
	name  string
	start func(setup) service
}

const us = "health"

var libraries = []library{
	{us, startHealth},
	{"alexliesenfeld", startAlex},
	{"go-sundheit", startSundheit},
	{"health-go", startHellofresh},
	{"controller-runtime", startControllerRuntime},
}

func checkName(i int) string { return fmt.Sprint("check-", i) }

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func newRegistry() *health.Registry {
	return health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})
}

func startHealth(s setup) service {
	reg := newRegistry()
	for i := range s.checks {
		check := health.Check{Name: checkName(i), Checker: health.CheckerFunc(s.check), Interval: s.period, Timeout: s.timeout, Grace: s.grace}
		if s.terse {
			check.RetryInterval = s.period // like the others, make no attempt while being timed
		}
		must(reg.Register(check))
	}
	reg.Start()
	svc := service{reg.ReadyHandler(), reg.IsReady, "/readyz", "/readyz?verbose", "/readyz?format=json", "/readyz/check-0"}
	if !s.terse {
		mux := http.NewServeMux()
		reg.Mount(mux)
		svc.handler = mux
	}
	return svc
}

func startAlex(s setup) service {
	var opts []alex.CheckerOption
	if s.terse {
		opts = append(opts, alex.WithDisabledDetails())
	}
	for i := range s.checks {
		opts = append(opts, alex.WithPeriodicCheck(s.period, 0, alex.Check{Name: checkName(i), Check: s.check, Timeout: s.timeout, MaxTimeInError: s.grace}))
	}
	checker := alex.NewChecker(opts...)
	healthy := func() bool { return checker.Check(context.Background()).Status == alex.StatusUp }
	return service{handler: alex.NewHandler(checker), healthy: healthy, plain: "/", json: "/"}
}

func startSundheit(s setup) service {
	h := sundheit.New(sundheit.ExecutionPeriod(s.period))
	for i := range s.checks {
		must(h.RegisterCheck(&sundheitchecks.CustomCheck{
			CheckName: checkName(i), CheckFunc: func(ctx context.Context) (any, error) { return nil, s.check(ctx) },
		}, sundheit.ExecutionTimeout(s.timeout)))
	}
	svc := service{handler: sundheithttp.HandleHealthJSON(h), healthy: h.IsHealthy, plain: "/", json: "/"}
	if s.terse {
		svc.plain = "/?type=short"
	}
	return svc
}

func startHellofresh(s setup) service {
	h, err := hellofresh.New()
	must(err)
	for i := range s.checks {
		must(h.Register(hellofresh.Config{Name: checkName(i), Check: s.check, Timeout: s.timeout}))
	}
	healthy := func() bool { return h.Measure(context.Background()).Status == hellofresh.StatusOK }
	return service{handler: h.Handler(), healthy: healthy, plain: "/", json: "/"}
}

func startControllerRuntime(s setup) service {
	h := &healthz.Handler{Checks: map[string]healthz.Checker{}}
	for i := range s.checks {
		h.Checks[checkName(i)] = func(req *http.Request) error { return s.check(req.Context()) }
	}
	return service{handler: h, plain: "/", verbose: "/?verbose", single: "/check-0"}
}
