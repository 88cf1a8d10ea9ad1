package gray_test

import (
	"flag"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health/internal/lab/gray"
)

var showLogs = flag.Bool("logs", false, "show the logs of the replicas on fake time")

// measure runs one cell of the table on fake time.
func measure(t *testing.T, row string, client gray.Client, column gray.Column, fault time.Duration) gray.Result {
	t.Helper()
	result, _ := measureWithLog(t, row, client, column, fault)
	return result
}

// measureWithLog also returns all that the replicas have logged.
func measureWithLog(t *testing.T, row string, client gray.Client, column gray.Column, fault time.Duration) (gray.Result, string) {
	t.Helper()
	if testing.Short() {
		t.Skip("it simulates minutes of requests; leave out -short")
	}
	rows := gray.Rows()
	i := slices.IndexFunc(rows, func(r gray.Row) bool { return r.Name == row })
	require.GreaterOrEqual(t, i, 0, "there is no row %q", row)
	cell := gray.Cell{Row: rows[i], Client: client, Column: column, WarmUp: 15 * time.Second, Fault: fault}

	var result gray.Result
	var log strings.Builder
	synctest.Test(t, func(t *testing.T) {
		out := io.Writer(&log)
		if *showLogs {
			out = io.MultiWriter(out, t.Output())
		}
		world := &memory{logger: slog.New(slog.NewTextHandler(out, nil)), listeners: map[string]*bufconn.Listener{}}
		var err error
		result, err = cell.Run(t.Context(), world)
		time.Sleep(time.Minute) // The last timers run out.
		require.NoError(t, err)
	})
	t.Logf("%v: of %d requests, %d were slow and %d lost: %v", cell, result.Sent, result.Slow, result.Lost, result.Causes)
	require.Zero(t, result.WarmUp.Lost, "requests were lost before the fault: %v", result.WarmUp.Causes)
	return result, log.String()
}

func forClients(t *testing.T, clients []gray.Client, test func(*testing.T, gray.Client)) {
	for _, client := range clients {
		t.Run(string(client), func(t *testing.T) {
			t.Parallel()
			test(t, client)
		})
	}
}

// The harness itself is right if each fault costs what arithmetic says that it must.
func TestWithoutACheckEachFaultCostsItsShare(t *testing.T) {
	for _, want := range []struct {
		row        string
		client     gray.Client
		lost, slow float64
	}{
		{"fails", gray.NewConnections, 0.25, 0},
		{"fails", gray.KeepAlive, 0.25, 0},
		{"flaky", gray.HTTP2, 0.075, 0},
		{"slow", gray.GRPC, 0, 0.25},
		{"hangs", gray.HTTP2, 0.25, 0},
		{"database", gray.GRPC, 0.125, 0},
		{"outage", gray.KeepAlive, 0.5, 0},
		{"overload", gray.GRPC, 0.15, 0.82},
		{"restart", gray.GRPC, 0, 0},
		{"busy", gray.GRPC, 0.235, 0.015},
		{"tiers", gray.KeepAlive, 0.25, 0},
	} {
		t.Run(want.row, func(t *testing.T) {
			t.Parallel()
			result := measure(t, want.row, want.client, gray.NoCheck(), 30*time.Second)
			assert.InDelta(t, want.lost, result.LostShare(), 0.05)
			assert.InDelta(t, want.slow, result.SlowShare(), 0.05)
			assert.Equal(t, want.lost > 0, result.Lost > 0)
		})
	}
}

func TestWithoutACheckABadBuildReplacesTheFleet(t *testing.T) {
	assert.Greater(t, measure(t, "build", gray.GRPC, gray.NoCheck(), time.Minute).LostShare(), 0.75)
}

func TestReadinessAloneMovesOnlyNewConnections(t *testing.T) {
	forClients(t, gray.Clients(), func(t *testing.T, client gray.Client) {
		result := measure(t, "maintenance", client, gray.NoCheck(), 15*time.Second)
		assert.NotNil(t, result.ReadyUntil)
		assert.Equal(t, client == gray.NewConnections, result.ClientsGone != nil)
	})
}

func TestABrokenReplicaLosesItsClients(t *testing.T) {
	forClients(t, gray.Clients(), func(t *testing.T, client gray.Client) {
		result := measure(t, "fails", client, gray.Us(), 10*time.Minute)
		assert.Less(t, result.LostShare(), 0.03)
		require.NotNil(t, result.ReadyUntil, "it never turned unready")
		require.NotNil(t, result.ClientsGone, "its clients stayed")
		assert.LessOrEqual(t, *result.ClientsGone-*result.ReadyUntil, 15.0)
	})
}

// A keep-alive client reuses the connection that is free soonest, and so favours a replica that refuses at once.
func TestClientsThatPileUpInAnOverloadRemoveNobody(t *testing.T) {
	result, log := measureWithLog(t, "overload", gray.KeepAlive, gray.Us(), 90*time.Second)
	assert.Greater(t, result.LostShare(), 0.1, "the fleet was not overloaded")
	assert.Contains(t, log, "check=traffic")
	assert.NotContains(t, log, "cut off")
}

func TestMaintenanceMovesTheClientsAndLosesNothing(t *testing.T) {
	forClients(t, gray.Clients(), func(t *testing.T, client gray.Client) {
		result := measure(t, "maintenance", client, gray.Us(), 70*time.Second)
		assert.Zero(t, result.Lost)
		require.NotNil(t, result.ClientsGone, "its clients stayed")
		assert.LessOrEqual(t, *result.ClientsGone, 60.0)
	})
}

func TestMaintenanceLosesNoRequestThatHasABody(t *testing.T) {
	forClients(t, []gray.Client{gray.KeepAlive, gray.HTTP2}, func(t *testing.T, client gray.Client) {
		assert.Zero(t, measure(t, "bodies", client, gray.Us(), 30*time.Second).Lost)
	})
}

func TestARollingRestartLosesNothing(t *testing.T) {
	forClients(t, gray.Clients(), func(t *testing.T, client gray.Client) {
		assert.Zero(t, measure(t, "restart", client, gray.Us(), time.Minute).Lost)
	})
}

func TestABrokenBackEndCostsATenthOfWhatItWould(t *testing.T) {
	// Without a check nothing changes as the fault goes on, so one minute tells its share.
	without := measure(t, "tiers", gray.KeepAlive, gray.NoCheck(), time.Minute)
	with := measure(t, "tiers", gray.KeepAlive, gray.Us(), 10*time.Minute)
	assert.Less(t, with.LostShare(), without.LostShare()/10)
}
