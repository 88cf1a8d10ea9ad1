package lab

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Need returns the path of an outside program. If it is missing, the test is
// skipped with howTo; or it fails, if HEALTH_NEED_PROGRAMS is set, as in CI.
func Need(t testing.TB, program, howTo string) string {
	t.Helper()
	Slow(t)
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program, howTo)
	}
	return path
}

// Slow skips a test under -short. All that run a server or another program do.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs a server or a program; leave out -short")
	}
}

// Missing ends a test that lacks something from outside, in the way of [Need].
func Missing(t testing.TB, what, howTo string) {
	t.Helper()
	if os.Getenv("HEALTH_NEED_PROGRAMS") != "" {
		t.Fatalf("%s is missing; to get it: %s", what, howTo)
	}
	t.Skipf("%s is missing; to get it: %s", what, howTo)
}

// A Process is a program that a test runs. It is killed when the test ends, and
// its output is logged if the test has failed.
type Process struct {
	*os.Process
	Output Output

	ended chan struct{}
	err   error
}

// Run starts cmd.
func Run(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	Slow(t)
	p := &Process{ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.Output, &p.Output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.Process = cmd.Process
	go func() {
		defer close(p.ended)
		p.err = cmd.Wait()
	}()
	t.Cleanup(func() {
		_ = p.Kill() // fails if it has ended
		<-p.ended
		if t.Failed() {
			t.Logf("output of %v:\n%s", cmd.Args, &p.Output)
		}
	})
	return p
}

// Wait waits for the program to end, and returns nil for exit status 0.
func (p *Process) Wait() error {
	select {
	case <-p.ended:
		return p.err
	case <-time.After(Patience):
		return fmt.Errorf("still running after %v", Patience)
	}
}

// outputOf runs cmd, which must succeed.
func outputOf(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// homeDir is t.TempDir for a program that runs as another user, who could not enter
// that. Its path is short enough for a socket.
func homeDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "lab")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Addr returns a free loopback address for a program to listen on.
func Addr(t testing.TB) string {
	t.Helper()
	addr, err := FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	return addr
}

// Get returns the status and body at url, or 0 and the error's text.
func Get(url string) (int, string) {
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, err.Error()
	}
	return resp.StatusCode, string(body)
}

// Answers returns a condition for [Await] or [Hold]: that url gives the status.
func Answers(url string, status int) func() bool {
	return func() bool {
		got, _ := Get(url)
		return got == status
	}
}
