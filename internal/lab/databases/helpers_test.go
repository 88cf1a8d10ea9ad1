// Package databases tests sqlprobe and redisprobe against real servers.
package databases

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
)

// check makes one attempt, with time to spare on a busy machine.
func check(c health.Checker) error { return checkWithin(c, lab.Patience) }

// brief is the limit of an attempt that is expected to get no answer.
const brief = 300 * time.Millisecond

// maxWait stands in for the default of 30s.
const maxWait = 3 * time.Second

func checkWithin(c health.Checker, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return c.Check(ctx)
}

func fails(t *testing.T, c health.Checker, text string) error {
	t.Helper()
	err := check(c)
	require.ErrorContains(t, err, text)
	require.False(t, health.IsDegraded(err), "only a warning: %v", err)
	t.Log(err)
	return err
}

// warnsOfSilence makes one attempt that is expected to get no answer.
func warnsOfSilence(t *testing.T, c health.Checker) {
	t.Helper()
	err := checkWithin(c, brief)
	require.ErrorIs(t, err, health.ErrTimeout)
	require.True(t, health.IsDegraded(err), "not a warning: %v", err)
}

func awaitSilence(t *testing.T, c health.Checker) {
	t.Helper()
	lab.Await(t, "the silence is a failure", func() bool {
		err := checkWithin(c, brief)
		return errors.Is(err, health.ErrTimeout) && !health.IsDegraded(err)
	})
}

func warns(t *testing.T, c health.Checker, text string) {
	t.Helper()
	err := check(c)
	require.ErrorContains(t, err, text)
	require.True(t, health.IsDegraded(err), "not a warning: %v", err)
	t.Log(err)
}

func awaitPass(t *testing.T, c health.Checker) {
	t.Helper()
	lab.Await(t, "the check passes", func() bool { return checkWithin(c, time.Second) == nil })
}

func awaitError(t *testing.T, c health.Checker, text string) {
	t.Helper()
	lab.Await(t, "the check says "+text, func() bool { return strings.Contains(fmt.Sprint(check(c)), text) })
}

func proxyTo(t *testing.T, addr string) *lab.Proxy { return lab.LinkFor(t, addr)[0] }

func conform(t *testing.T, c health.Checker, proxy *lab.Proxy) {
	healthtest.Conform(t, healthtest.Subject{
		Checker: c, Break: proxy.Refuse, Stall: proxy.Blackhole,
		Heal: func() { require.NoError(t, proxy.Heal()) },
	})
}
