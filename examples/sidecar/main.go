// Sidecar gates traffic on a child process that is slow to open its port, and
// that is later frozen with SIGSTOP to save CPU.
//
// A check that runs for ever keeps connecting to the child, and fails while it
// is frozen. A startup-only check, with Pause and Resume, does neither.
//
// It ends by itself, and needs a Unix system.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/examples/internal/demo"
	"github.com/health/health/tcpprobe"
)

func main() {
	beChildIfAsked()
	demo.Main(run)
}

func run(ctx context.Context, out io.Writer) error {
	fmt.Fprintln(out, "A check that runs every second:")
	if _, err := observe(ctx, out, health.Readiness); err != nil {
		return err
	}
	fmt.Fprintln(out, "A startup-only check, paused while the child is frozen:")
	saw, err := observe(ctx, out, health.Startup)
	if err == nil && saw != (harm{}) {
		return fmt.Errorf("the startup-only check did harm: %+v", saw)
	}
	return err
}

type harm struct {
	laterConnections int32
	falseFailure     bool
}

// observe takes a child through start, idleness, freeze and thaw.
func observe(ctx context.Context, out io.Writer, probes health.Probe) (saw harm, _ error) {
	child, err := startChild()
	if err != nil {
		return saw, err
	}
	defer child.kill()

	var dials atomic.Int32
	port := tcpprobe.New(child.addr, tcpprobe.Config{
		Expect: greeting, // the kernel alone would accept for a frozen process
		Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	})
	reg := health.New(health.Config{Logger: slog.New(slog.DiscardHandler)})
	defer reg.Close()
	if err := reg.Register(health.Check{Name: "child", Checker: port, Probes: probes, Interval: time.Second, Timeout: time.Second}); err != nil {
		return saw, err
	}
	began := time.Now()
	reg.Start()
	if err := reg.WaitReady(ctx); err != nil {
		return saw, err
	}
	readyAt := time.Now()
	opened, err := child.openedAt()
	if err != nil {
		return saw, err
	}
	fmt.Fprintf(out, "  the port opened after %v; ready %v later\n", opened.Sub(began).Round(time.Millisecond), readyAt.Sub(opened).Round(time.Millisecond))

	dials.Store(0)
	pause := probes == health.Startup
	time.Sleep(2 * time.Second)
	if pause {
		reg.Pause()
	}
	if err := child.freeze(); err != nil {
		return saw, err
	}
	// A refresh would have any check that is still running meet the frozen child.
	time.Sleep(2 * time.Second)
	if err := reg.Refresh(ctx); err != nil {
		return saw, err
	}
	saw = harm{dials.Load(), !reg.IsReady()}
	fmt.Fprintf(out, "  connections while it idled and was frozen: %d\n  failed while it was frozen: %t\n", saw.laterConnections, saw.falseFailure)

	if err := child.thaw(); err != nil {
		return saw, err
	}
	began = time.Now()
	if pause {
		reg.Resume() // the check must pass again before traffic flows
	}
	if err := reg.WaitReady(ctx); err != nil {
		return saw, err
	}
	fmt.Fprintf(out, "  ready %v after the thaw\n", time.Since(began).Round(time.Millisecond))
	return saw, nil
}
