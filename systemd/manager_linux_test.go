package systemd_test

import (
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/systemd"
)

// A manager stands where systemd would, on a real socket, and on fake time.
type manager struct {
	t    *testing.T
	name string
	conn *net.UnixConn

	heard  []string // every line but feeds and statuses
	status string
	feeds  int
}

// withManager runs a test with WatchdogSec=10.
func withManager(t *testing.T, test func(*testing.T, *manager)) {
	t.Helper()
	dir, err := os.MkdirTemp("", "sd") // t.TempDir can be too long for a socket
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	t.Setenv("WATCHDOG_USEC", "10000000")
	synctest.Test(t, func(t *testing.T) {
		m := &manager{t: t}
		m.listen(filepath.Join(dir, "notify"))
		test(t, m)
	})
}

func (m *manager) listen(name string) {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: name})
	require.NoError(m.t, err)
	m.t.Cleanup(func() { _ = conn.Close() })
	m.t.Setenv("NOTIFY_SOCKET", name)
	m.name, m.conn = name, conn
}

// read takes in all that has been sent, once the notifier is at rest.
func (m *manager) read() *manager {
	raw, err := m.conn.SyscallConn()
	require.NoError(m.t, err)
	buf := make([]byte, 1<<16)
	for {
		synctest.Wait()
		var n int
		require.NoError(m.t, raw.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), buf) }))
		if n <= 0 {
			return m
		}
		require.Less(m.t, n, 4096, "systemd would drop it")
		for line := range strings.SplitSeq(string(buf[:n]), "\n") {
			if status, ok := strings.CutPrefix(line, "STATUS="); ok {
				m.status = status
			} else if line == "WATCHDOG=1" {
				m.feeds++
			} else if line != "filler" {
				m.heard = append(m.heard, line)
			}
		}
	}
}

// feedsIn lets d pass, and returns how often the watchdog was fed meanwhile.
func (m *manager) feedsIn(d time.Duration) int {
	before := m.read().feeds
	for range d / time.Second {
		time.Sleep(time.Second)
		m.read()
	}
	return m.feeds - before
}

// fill leaves no room in the socket. It uses a new sender for each datagram, so
// that the receiver's limit is reached and not a sender's.
func (m *manager) fill() {
	for {
		fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_NONBLOCK, 0)
		require.NoError(m.t, err)
		err = syscall.Sendto(fd, []byte("filler"), 0, &syscall.SockaddrUnix{Name: m.name})
		require.NoError(m.t, syscall.Close(fd))
		if err != nil {
			require.ErrorIs(m.t, err, syscall.EAGAIN)
			return
		}
	}
}

// notified returns a registry that has not been started, and Notify's stop.
func notified(t *testing.T, log slog.Handler, checks ...health.Check) (*health.Registry, func()) {
	t.Helper()
	reg := health.New(health.Config{Env: map[string]string{}, Logger: slog.New(log)})
	t.Cleanup(reg.Close)
	require.NoError(t, reg.Register(checks...))
	stop, err := systemd.Notify(reg)
	require.NoError(t, err)
	t.Cleanup(stop)
	return reg, stop
}
