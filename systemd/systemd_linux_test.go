package systemd_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/systemd"
)

var quiet = slog.DiscardHandler

func TestSystemdFollowsTheLifeCycle(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		var db health.Gate
		reg, stop := notified(t, quiet, health.Check{Name: "db", Checker: &db})
		assert.Equal(t, "Not ready: registry not started, db", m.read().status)
		reg.Start()
		assert.Equal(t, "Not ready: db", m.read().status)
		assert.Empty(t, m.heard)

		db.Open()
		assert.Equal(t, "Ready", m.read().status)
		assert.Equal(t, []string{"READY=1"}, m.heard)
		db.Shut(fmt.Errorf("secret\nMAINPID=1: %w", health.ErrDraining))
		assert.Equal(t, "Not ready: db", m.read().status)
		require.NoError(t, reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
		assert.Equal(t, "Not ready: registry in maintenance, db", m.read().status)
		require.NoError(t, reg.Override(nil))
		db.Open()
		assert.Equal(t, "Ready", m.read().status)

		reg.Drain()
		assert.Equal(t, "Stopping", m.read().status)
		assert.Equal(t, 6, m.feedsIn(30*time.Second))
		reg.Close()
		assert.Equal(t, 6, m.feedsIn(30*time.Second), "requests may still be finishing")
		assert.Equal(t, []string{"READY=1"}, m.heard, "the signal may be yet to come")
		stop()
		assert.Zero(t, m.feedsIn(30*time.Second))
		assert.Equal(t, []string{"READY=1", "STOPPING=1", "WATCHDOG_USEC=0"}, m.heard)
	})
}

func TestStatusNamesOnlyWhatHoldsReadinessBack(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		var shut, tolerated health.Gate
		var hung, warm healthtest.Fake
		hung.Hang()
		tolerated.Open()
		reg, _ := notified(t, quiet,
			health.Check{Name: "db", Checker: &shut},
			health.Check{Name: "observed", Checker: &shut, Mode: health.Observe},
			health.Check{Name: "flagged", Checker: &shut, Flag: "UNSET"},
			health.Check{Name: "off", Checker: &hung, Mode: health.Off},
			health.Check{Name: "group", Checker: &shut, GroupOnly: true},
			health.Check{Name: "tolerated", Checker: &tolerated, Grace: time.Hour},
			health.Check{Name: "warm", Checker: &warm, Probes: health.Startup | health.Readiness})
		reg.Start()
		m.read()
		tolerated.Shut(nil)
		assert.Equal(t, "Not ready: db", m.read().status)

		require.NoError(t, reg.Override(map[string]string{"HEALTH_OFF_MODE": "enforce"}))
		assert.Equal(t, "Not ready: db", m.read().status, "its first attempt has not ended")
		m.feedsIn(4 * time.Second)
		assert.Equal(t, "Not ready: db, off", m.status)

		reg.Pause()
		warm.Hang()
		reg.Resume()
		assert.Equal(t, "Not ready: db, off, warm", m.read().status, "it must pass again")
	})
}

func TestALongStatusIsCut(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		var checks []health.Check
		for i := range 100 {
			checks = append(checks, health.Check{Name: fmt.Sprintf("%0128d", i), Checker: &health.Gate{}})
		}
		reg, _ := notified(t, quiet, checks...)
		reg.Start()
		assert.Regexp(t, `^Not ready: 0+, .*09 and 90 more$`, m.read().status)
	})
}

func TestTheWatchdogIsFedOnlyWhileLive(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		var loaded, loop health.Gate
		reg, _ := notified(t, quiet,
			health.Check{Name: "loaded", Checker: &loaded, Probes: health.Startup},
			health.Check{Name: "loop", Checker: &loop, Probes: health.Liveness})
		reg.Start()
		assert.Equal(t, 12, m.feedsIn(time.Minute), "a slow startup is no reason to kill")
		assert.Equal(t, "Not ready: loaded", m.status)

		loaded.Open()
		assert.Zero(t, m.feedsIn(7*time.Second))
		assert.Equal(t, "Not live, not ready: loop", m.status)
		before := m.feeds
		loop.Open()
		assert.Equal(t, before+1, m.read().feeds, "the next tick would be too late")
	})
}

func TestAnAbortStarvesTheWatchdogEvenAfterClose(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		loop := health.NewHeartbeat(time.Hour)
		reg, _ := notified(t, quiet, health.Check{Name: "loop", Checker: loop, Probes: health.Liveness})
		reg.Start()
		require.Equal(t, 2, m.feedsIn(10*time.Second))
		loop.Abort(errors.New("secret"))
		assert.Zero(t, m.feedsIn(time.Minute))
		assert.Equal(t, "Not live, not ready: loop", m.status)
		reg.Close()
		assert.Zero(t, m.feedsIn(time.Minute))
		assert.Equal(t, []string{"READY=1"}, m.heard)
	})
}

func TestStopSendsWhatIsUnsent(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		reg, stop := notified(t, quiet)
		m.read().fill()
		reg.Close()
		require.Empty(t, m.read().heard)
		stop()
		assert.Equal(t, []string{"STOPPING=1", "WATCHDOG_USEC=0"}, m.read().heard, "it was never ready")
	})
}

func TestAFullSocketLosesNothing(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		var db health.Gate
		var log bytes.Buffer
		m.fill()
		db.Open()
		reg, stop := notified(t, slog.NewTextHandler(&log, nil), health.Check{Name: "db", Checker: &db})
		reg.Start()
		time.Sleep(time.Second / 4)
		db.Shut(nil)
		require.Empty(t, m.read().heard)

		assert.Equal(t, 1, m.feedsIn(time.Second))
		assert.Equal(t, []string{"READY=1"}, m.heard)
		assert.Equal(t, "Not ready: db", m.status)
		assert.Equal(t, 1, strings.Count(log.String(), "cannot notify systemd"))
		assert.Equal(t, 1, strings.Count(log.String(), "caught up"))

		m.fill()
		reg.Close()
		stop() // returns, though there is no room
		assert.Equal(t, []string{"READY=1"}, m.read().heard)
	})
}

func TestASocketThatIsMadeAnewIsFound(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		reg, _ := notified(t, quiet)
		require.NoError(t, m.read().conn.Close())
		require.NoError(t, os.Remove(m.name))
		reg.Start()
		synctest.Wait()
		m.listen(m.name)
		m.feedsIn(time.Second)
		assert.Equal(t, []string{"READY=1"}, m.heard)
	})
}

func TestAnAbstractSocketWorks(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		m.listen("@" + m.name)
		reg, _ := notified(t, quiet)
		reg.Start()
		assert.Equal(t, []string{"READY=1"}, m.read().heard)
	})
}

type stuckError chan struct{}

func (e stuckError) Error() string { <-e; return "stuck" }

func TestAnErrorThatBlocksHoldsNothingUp(t *testing.T) {
	withManager(t, func(t *testing.T, m *manager) {
		var db health.Gate
		stuck := make(stuckError)
		defer close(stuck)
		db.Shut(stuck)
		reg, stop := notified(t, quiet, health.Check{Name: "db", Checker: &db})
		reg.Start()
		assert.Equal(t, 2, m.feedsIn(10*time.Second))
		db.Open()
		assert.Equal(t, []string{"READY=1"}, m.read().heard)
		stop()
	})
}

func TestTheWatchdogFollowsItsVariables(t *testing.T) {
	for name, c := range map[string]struct {
		usec, pid string
		feeds     int
		warns     bool
	}{
		"no watchdog":     {},
		"ours":            {usec: " 4000000\n", pid: strconv.Itoa(os.Getpid()), feeds: 6},
		"another process": {usec: "4000000", pid: strconv.Itoa(os.Getpid() + 1), warns: true},
		"endless":         {usec: "18446744073709551615", feeds: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withManager(t, func(t *testing.T, m *manager) {
				t.Setenv("WATCHDOG_USEC", c.usec)
				t.Setenv("WATCHDOG_PID", c.pid)
				var log bytes.Buffer
				reg, _ := notified(t, slog.NewTextHandler(&log, nil))
				reg.Start()
				m.feedsIn(10 * time.Second)
				assert.Equal(t, c.feeds, m.feeds)
				assert.Equal(t, []string{"READY=1"}, m.heard)
				assert.Equal(t, c.warns, strings.Contains(log.String(), "another process"))
			})
		})
	}
}

func TestBadInputIsNamedAndStartsNothing(t *testing.T) {
	for name, value := range map[string]string{"NOTIFY_SOCKET": "not-a-path", "WATCHDOG_USEC": "10s", "WATCHDOG_PID": "-1"} {
		t.Run(name, func(t *testing.T) {
			withManager(t, func(t *testing.T, m *manager) {
				t.Setenv(name, value)
				stop, err := systemd.Notify(healthtest.New(t))
				defer stop()
				require.ErrorContains(t, err, fmt.Sprintf("%s is %q", name, value))
				assert.Empty(t, m.read().heard)
			})
		})
	}
	_, err := systemd.Notify(nil)
	require.ErrorContains(t, err, "registry is nil")
}

func TestOutsideSystemdNothingRuns(t *testing.T) {
	t.Setenv("WATCHDOG_USEC", "unread")
	synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
		_, err := systemd.Notify(healthtest.New(t))
		require.NoError(t, err)
	})
}

// BenchmarkRegistering adds 3,000 checks one by one, to a registry that is not ready.
func BenchmarkRegistering(b *testing.B) {
	socket, err := net.ListenPacket("unixgram", filepath.Join(b.TempDir(), "notify"))
	require.NoError(b, err)
	defer socket.Close()
	go func() { _, _ = io.Copy(io.Discard, socket.(io.Reader)) }()
	for name, addr := range map[string]string{"alone": "", "under systemd": socket.LocalAddr().String()} {
		b.Run(name, func(b *testing.B) {
			b.Setenv("NOTIFY_SOCKET", addr)
			for b.Loop() {
				reg := health.New(health.Config{Logger: slog.New(quiet)})
				stop, err := systemd.Notify(reg)
				require.NoError(b, err)
				reg.Start()
				for i := range 3000 {
					require.NoError(b, reg.Register(health.Check{Name: fmt.Sprint("c", i), Checker: new(health.Gate)}))
					runtime.Gosched()
				}
				reg.Close()
				stop()
			}
		})
	}
}
