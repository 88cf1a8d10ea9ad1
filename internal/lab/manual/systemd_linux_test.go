package manual

import (
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/systemd"
	"github.com/health/health/tcpprobe"
)

const (
	watchdog = 6 * time.Second

	stall, drain = syscall.SIGUSR1, syscall.SIGUSR2
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) != "my-service" {
		m.Run()
		return
	}
	if err := myService(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	<-time.After(watchdog * 3 / 2) // a slow cleanup
}

func myService(db string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, stall, drain, syscall.SIGTERM)
	reg, loop := health.New(health.Config{}), new(health.Gate)
	loop.Open()
	if err := reg.Register(
		health.Check{Name: "db", Checker: tcpprobe.New(db, tcpprobe.Config{}), Interval: 200 * time.Millisecond},
		health.Check{Name: "loop", Checker: loop, Probes: health.Liveness},
	); err != nil {
		return err
	}
	stop, err := systemd.Notify(reg)
	if err != nil {
		return err
	}
	defer stop()
	defer reg.Close()
	reg.Start()
	for {
		switch <-signals {
		case stall:
			loop.Shut(nil)
		case drain:
			reg.Drain()
		default:
			reg.Drain()
			<-time.After(watchdog * 2 / 3) // requests finish, and the watchdog is fed
			return nil
		}
	}
}

func TestTheUnitUnderSystemd(t *testing.T) {
	t.Parallel()
	copied(t, "systemd_linux_test.go", block(t, "systemd.md", "stop, err := "))
	manager, db := lab.StartSystemd(t), lab.Addr(t)
	self, err := os.ReadFile(os.Args[0])
	require.NoError(t, err)
	program := filepath.Join(manager.Dir, "my-service")
	require.NoError(t, os.WriteFile(program, self, 0o755))
	manager.Add("my.service", strings.NewReplacer("/usr/local/bin/my-service", program+" "+db, "WatchdogSec=30s", "WatchdogSec="+watchdog.String()).
		Replace(block(t, "systemd.md", "[Service]"))+"LimitCORE=0\nTimeoutStopSec=40s")

	shows := func(state, status string, restarts int) func() bool {
		return func() bool {
			shown := manager.Ctl("show", "my.service", "--property=ActiveState,StatusText,NRestarts") + "\n"
			return strings.Contains(shown, "ActiveState="+state+"\n") && strings.Contains(shown, "StatusText="+status+"\n") &&
				strings.Contains(shown, "NRestarts="+strconv.Itoa(restarts)+"\n")
		}
	}
	send := func(sig syscall.Signal) {
		pid, err := strconv.Atoi(manager.Ctl("show", "my.service", "--property=MainPID", "--value"))
		require.NoError(t, err)
		require.Positive(t, pid)
		require.NoError(t, syscall.Kill(pid, sig))
	}
	listen := func() net.Listener {
		l, err := net.Listen("tcp", db)
		require.NoError(t, err)
		return l
	}

	manager.Ctl("start", "--no-block", "my.service")
	lab.Await(t, "it waits for the database", shows("activating", "Not ready: db", 0))
	listener := listen()
	lab.Await(t, "it is active", shows("active", "Ready", 0))

	require.NoError(t, listener.Close())
	lab.Await(t, "the status names the database", shows("active", "Not ready: db", 0))
	lab.Hold(t, watchdog*3/2, "a lost dependency restarts nothing", shows("active", "Not ready: db", 0))
	defer listen().Close()
	lab.Await(t, "it is ready again", shows("active", "Ready", 0))

	send(stall)
	lab.Await(t, "the status names the loop", shows("active", "Not live, not ready: loop", 0))
	lab.Await(t, "the watchdog has restarted it", shows("active", "Ready", 1))

	send(drain)
	lab.Await(t, "it drains", shows("active", "Stopping", 1))
	manager.Ctl("stop", "my.service")
	assert.Equal(t, "success", manager.Ctl("show", "my.service", "--property=Result", "--value"), "it gets its signal after the drain has begun")
}
