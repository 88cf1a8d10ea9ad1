//go:build unix

package manual

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

// TestTheTutorialRunsAsShown types the commands of the laptop's part into a shell. Where a reader
// sleeps and then looks, it looks until it sees what the page shows.
func TestTheTutorialRunsAsShown(t *testing.T) {
	lab.Slow(t)
	t.Parallel()
	lab.Need(t, "curl", "apt-get install curl")
	page, _, _ := strings.Cut(read(t, root+"/docs/tutorial.md"), "## The same in a cluster")
	page = strings.ReplaceAll(page, "127.0.0.1:808", fiveFreePorts(t))

	dir := t.TempDir()
	programs := regexp.MustCompile("(?s)as `([\\w/.]+)`:\n\n```go\n(.*?)```").FindAllStringSubmatch(page, -1)
	require.Len(t, programs, 2)
	for _, program := range programs {
		path := filepath.Join(dir, program[1])
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(program[2]), 0o600))
	}
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)
	sh := startShell(t, dir)
	sh.run("unset GOWORK; go mod init shop; go work init . '" + checkout + "'") // This stands for go get.

	looks := 0
	for _, block := range regexp.MustCompile("(?s)```console\n\\$ (.*?)```").FindAllStringSubmatch(page, -1) {
		for step := range strings.SplitSeq(block[1], "\n$ ") {
			command, shown, _ := strings.Cut(step, "\n")
			command = regexp.MustCompile(`^sleep \d+; `).ReplaceAllString(command, "")
			if shown == "" {
				require.Empty(t, sh.run(command), command)
			} else {
				sh.await(command, shown)
				looks++
			}
		}
	}
	require.Greater(t, looks, 10)
}

// fiveFreePorts returns an address that lacks its last digit, and is free with each of 1 to 5.
func fiveFreePorts(t *testing.T) string {
	var prefix string
	lab.Await(t, "five ports in a row are free", func() bool {
		first := lab.Addr(t)
		prefix = strings.TrimSuffix(first, "1")
		for digit := 2; digit <= 5 && prefix != first; digit++ {
			if lab.Addr(t) != fmt.Sprint(prefix, digit) {
				return false
			}
		}
		return prefix != first
	})
	return prefix
}

type shell struct {
	t      *testing.T
	input  io.Writer
	output *bufio.Reader
}

func startShell(t *testing.T, dir string) shell {
	cmd := exec.Command(lab.Need(t, "bash", "apt-get install bash"))
	cmd.Dir = dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = os.Stderr
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // This ends the replicas too.
		_ = cmd.Wait()
	})
	return shell{t, input, bufio.NewReader(output)}
}

// run returns what a command prints.
func (s shell) run(command string) string {
	_, err := fmt.Fprintf(s.input, "%s\nprintf '\\0'\n", command)
	require.NoError(s.t, err)
	printed, err := s.output.ReadString(0)
	require.NoError(s.t, err, command)
	return strings.TrimSuffix(printed, "\x00")
}

// changing matches what differs from run to run: times, and counts of requests in the log.
var changing = regexp.MustCompile(`until \S+ \(\S+ left\)|[1-9]\d* of \d+ requests|of \d+ at`)

func (s shell) await(command, shown string) {
	plain := func(text string) string { return strings.TrimSpace(changing.ReplaceAllString(text, "...")) }
	var printed string
	for end := time.Now().Add(lab.Patience); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		if printed = s.run(command); plain(printed) == plain(shown) {
			return
		}
	}
	require.Equal(s.t, shown, printed, "%s\n%s", command, s.run("uniq -c visits; tail log*"))
}
