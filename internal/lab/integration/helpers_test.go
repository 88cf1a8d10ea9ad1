// Package integration tests the library against real servers and clients.
package integration

import (
	"context"
	"errors"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// attempt calls a checker with a registry's default timeout.
func attempt(c health.Checker) error { return attemptWithin(c, 3*time.Second) }

func attemptWithin(c health.Checker, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return c.Check(ctx)
}

// awaitResult waits until an attempt gives want, which may be nil.
func awaitResult(t *testing.T, c health.Checker, want error) {
	t.Helper()
	var got error
	defer func() {
		if t.Failed() {
			t.Logf("last result: %v; want %v", got, want)
		}
	}()
	lab.Await(t, "the checker gives the wanted result", func() bool {
		got = attempt(c)
		return errors.Is(got, want)
	})
}

// done fails the test if a call of the etcd client did:
//
//	done(t)(client.Put(ctx, "k", "v"))
func done(t *testing.T) func(any, error) { // any: each call has its own response type
	return func(_ any, err error) {
		t.Helper()
		require.NoError(t, err)
	}
}

func status(reg *health.Registry, name string) health.Status {
	res, _ := reg.Result(name)
	return res.Status
}
