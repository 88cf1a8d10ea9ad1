//go:build unix

package health_test

// These tests stop a real process.

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

const frozenLimit = time.Second

func TestMain(m *testing.M) {
	if role := os.Getenv("FROZEN_SERVICE"); role != "" {
		frozenService(role == "stuck")
		return
	}
	os.Exit(m.Run())
}

// frozenService answers each line of its input with a line on its checks.
func frozenService(stuck bool) {
	limit := frozenLimit
	if stuck {
		limit /= 4
	}
	beats, wrapped, works := health.NewHeartbeat(limit), health.NewHeartbeat(limit), health.NewHeartbeat(limit)
	works.Standby()
	var slow health.Checker = health.CheckerFunc(func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		defer func() {
			after, _ := ctx.Deadline()
			if !after.Equal(deadline) || time.Now().After(deadline) && ctx.Err() == nil {
				panic("the context has broken its contract")
			}
		}()
		for range 10 { // like a conversation, each of whose steps needs the process
			_ = takes(frozenLimit / 30).Check(ctx)
		}
		return ctx.Err()
	})
	deaf := health.CheckerFunc(func(context.Context) error { time.Sleep(frozenLimit / 3); return nil })
	if stuck {
		slow, deaf = hanging(), func(context.Context) error { select {} }
		works.Track()
	} else {
		go func() {
			for {
				done := works.Track()
				for range 10 { // so that most of it is left after a thaw
					time.Sleep(frozenLimit / 50)
				}
				done()
				beats.Beat()
				wrapped.Beat()
			}
		}()
	}
	reg := health.New(health.Config{Logger: slog.New(slog.DiscardHandler)})
	for name, checker := range map[string]health.Checker{
		"beats": beats, "wrapped": health.CheckerFunc(wrapped.Check), "works": works, "slow": slow, "deaf": deaf,
	} {
		if err := reg.Register(health.Check{Name: name, Checker: checker, Interval: 20 * time.Millisecond, Timeout: limit}); err != nil {
			panic(err)
		}
	}
	reg.Start()
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if input.Text() == "refresh" {
			_ = reg.Refresh(context.Background()) // only Close could fail it
		}
		for _, res := range reg.Report(health.Readiness).Checks {
			fmt.Printf("%s:%v:%d ", res.Name, res.Status, res.Failures)
		}
		fmt.Println()
	}
}

type child struct {
	t   *testing.T
	cmd *exec.Cmd
	in  io.Writer
	out *bufio.Reader
}

func startChild(t *testing.T, role string) child {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), "FROZEN_SERVICE="+role), os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it was killed
	return child{t, cmd, in, bufio.NewReader(out)}
}

func (c child) ask(request string) string {
	fmt.Fprintln(c.in, request)
	line, err := c.out.ReadString('\n')
	require.NoError(c.t, err)
	return strings.TrimSpace(line)
}

func (c child) freeze(d time.Duration) {
	require.NoError(c.t, c.cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(d) // the fault itself
	require.NoError(c.t, c.cmd.Process.Signal(syscall.SIGCONT))
}

func TestAFreezeIsNoEvidence(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	t.Parallel()
	c := startChild(t, "healthy")
	const allWell = "beats:pass:0 deaf:pass:0 slow:pass:0 works:pass:0 wrapped:pass:0"
	require.Equal(t, allWell, c.ask("refresh"))
	for _, d := range []time.Duration{2 * frozenLimit, frozenLimit * 9 / 10, frozenLimit * 3 / 2} {
		c.freeze(d)
		assert.Equal(t, allWell, c.ask("refresh"), "after %v", d)
	}
}

func TestAHealthyCheckPassesInAStarvedProcess(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	t.Parallel()
	c := startChild(t, "healthy")
	c.ask("refresh")
	for range 30 {
		c.freeze(frozenLimit / 5)
		assert.Contains(t, c.ask("report"), "slow:pass:0")
	}
}

func TestWhatIsStuckFailsInAStarvedProcess(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	t.Parallel()
	c := startChild(t, "stuck")
	for deadline := time.Now().Add(2 * time.Minute); strings.Count(c.ask("report"), ":fail:") < 5; c.freeze(frozenLimit / 10) {
		require.True(t, time.Now().Before(deadline), c.ask("report"))
	}
}
