package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

func TestTheREADMEsProgramAnswersAsShown(t *testing.T) {
	readme, dir, addr := read(t, root+"/README.md"), t.TempDir(), lab.Addr(t)
	program := regexp.MustCompile("(?s)```go\n(package main\n.*?)```").FindStringSubmatch(readme)[1]
	source, binary := filepath.Join(dir, "main.go"), filepath.Join(dir, "program")
	require.NoError(t, os.WriteFile(source, []byte(strings.Replace(program, "127.0.0.1:8080", addr, 1)), 0o600))
	out, err := exec.Command("go", "build", "-o", binary, source).CombinedOutput()
	require.NoError(t, err, "%s", out)
	cmd := exec.Command(binary)
	cmd.Dir = dir
	running := lab.Run(t, cmd)

	const curl = "$ curl 127.0.0.1:8080/readyz\n"
	lab.Await(t, "the log gives the reason", func() bool { return strings.Contains(running.Output.String(), "data.txt") })
	lab.Await(t, "it is unready", lab.Answers("http://"+addr+"/readyz", 503))
	_, failing := lab.Get("http://" + addr + "/readyz")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "data.txt"), nil, 0o600))
	lab.Await(t, "it is ready", lab.Answers("http://"+addr+"/readyz", 200))
	_, passing := lab.Get("http://" + addr + "/readyz")
	assert.Contains(t, readme, curl+failing+"$ touch data.txt; sleep 1\n"+curl+passing+"\n")
}
