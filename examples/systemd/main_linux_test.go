package main

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

const asExample = "RUN_AS_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(asExample) != "" {
		main()
		return
	}
	m.Run()
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	analyze := lab.Need(t, "systemd-analyze", "apt-get install systemd")
	unit, err := os.ReadFile("health-example.service")
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	unit = bytes.ReplaceAll(unit, []byte("/usr/local/bin/health-example"), []byte(self)) // it must exist

	verify := func(unit []byte) (string, error) {
		path := filepath.Join(t.TempDir(), "health-example.service")
		require.NoError(t, os.WriteFile(path, unit, 0o644))
		cmd := exec.Command(analyze, "verify", path)
		cmd.Env = []string{}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	out, err := verify(unit)
	require.NoError(t, err, out)
	assert.NotContains(t, out, "health-example.service") // most mistakes are only warnings

	out, _ = verify(bytes.ReplaceAll(unit, []byte("WatchdogSec"), []byte("WatchdogSecs")))
	assert.Contains(t, out, "health-example.service", "a mistake must show")
}

func TestTheServiceNotifiesFromStartToStop(t *testing.T) {
	socket, upstream := "@"+t.TempDir(), lab.Addr(t)
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket})
	require.NoError(t, err)
	defer manager.Close()
	require.NoError(t, manager.SetReadDeadline(time.Now().Add(lab.Patience)))
	await := func(want string) {
		for buf := make([]byte, 4096); ; {
			n, err := manager.Read(buf)
			require.NoError(t, err, "waiting for %s", want)
			if strings.HasPrefix(string(buf[:n]), want) {
				return
			}
		}
	}

	cmd := exec.Command(os.Args[0], "-addr", "127.0.0.1:0", "-upstream", upstream)
	cmd.Env = []string{asExample + "=1", "NOTIFY_SOCKET=" + socket, "WATCHDOG_USEC=200000"}
	service := lab.Run(t, cmd)
	await("STATUS=Not ready: upstream")
	await("WATCHDOG=1")

	listener, err := net.Listen("tcp", upstream)
	require.NoError(t, err)
	defer listener.Close()
	await("READY=1")

	require.NoError(t, service.Signal(syscall.SIGTERM))
	await("STOPPING=1")
	require.NoError(t, service.Wait())
}
