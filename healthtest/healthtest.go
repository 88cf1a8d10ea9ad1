// Package healthtest helps to test code that uses package health, and checkers
// written for it.
//
// Run a test inside [testing/synctest.Test], and a grace window of any length
// passes in no real time:
//
//	synctest.Test(t, func(t *testing.T) {
//		var etcd healthtest.Fake
//		reg := healthtest.New(t, health.Check{Name: "etcd", Checker: &etcd, Grace: 30 * time.Second})
//		etcd.Fail(errors.New("no route"))
//		time.Sleep(40 * time.Second)
//		if reg.IsReady() {
//			t.Error("still ready")
//		}
//	})
package healthtest

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"github.com/health/health"
)

// New returns a started registry whose verdicts show the first result of each
// check. It logs to the test's output, and is closed when the test ends. A
// check that cannot be registered fails the test.
//
// Its environment is empty, so a check with a Flag is only observed. To test a
// flag, use [NewWith].
func New(t testing.TB, checks ...health.Check) *health.Registry {
	t.Helper()
	return NewWith(t, health.Config{}, checks...)
}

// NewWith is like [New], with a configuration. A nil Env still means an empty
// environment, and a nil Logger the test's output.
func NewWith(t testing.TB, cfg health.Config, checks ...health.Check) *health.Registry {
	t.Helper()
	if cfg.Env == nil {
		cfg.Env = map[string]string{}
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(output{t}, nil))
	}
	reg := health.New(cfg)
	t.Cleanup(reg.Close)
	if err := reg.Register(checks...); err != nil {
		t.Fatalf("healthtest: %v", err)
	}
	startAndAwaitResults(reg, checks)
	return reg
}

// startAndAwaitResults starts the registry, and waits for the first result of each check. Refresh
// might add a second attempt, which would make call counts and scripts unpredictable.
func startAndAwaitResults(reg *health.Registry, checks []health.Check) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	events := reg.Watch(ctx)
	reg.Start()
	// We go through the checks twice, since the end of startup makes Liveness checks begin afresh.
	for _, c := range slices.Concat(checks, checks) {
		for awaitsResult(reg, c.Name) {
			if _, open := <-events; !open {
				return
			}
		}
	}
}

func awaitsResult(reg *health.Registry, name string) bool {
	res, ok := reg.Result(name)
	return ok && res.Mode != health.Off && res.Status == health.Pending && res.Err == nil
}

type output struct{ t testing.TB }

func (o output) Write(p []byte) (int, error) { return o.t.Output().Write(p) }
