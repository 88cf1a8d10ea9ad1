// Package systemd ties a registry to a systemd unit of Type=notify.
//
//	stop, err := systemd.Notify(reg)
//	if err != nil {
//		return err
//	}
//	defer stop()
//
// The unit becomes active when the registry is first ready, and "systemctl
// status" names what holds readiness back. With WatchdogSec, systemd ends a
// process that stays not live. Outside systemd the call does nothing.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/health/health"
)

// Notify tells systemd of the registry's state, in the background, until stop
// is called. Call it once in a process, before or after [health.Registry.Start].
// It sends:
//
//   - READY=1 once, when the registry is first ready;
//   - STATUS= with the checks or the step of the life cycle that hold readiness
//     back, and never with error text;
//   - WATCHDOG=1 twice in each WatchdogSec while the registry is live, which
//     includes startup and the time after Drain and Close;
//   - STOPPING=1 when stop is called. Any sooner, it would keep systemd from
//     sending the signal that the process may be waiting for.
//
// A socket that is full or gone holds nothing up: Notify warns in the registry's
// log, and tries again until the message is sent.
//
// Call stop as the process ends, since it turns the watchdog off. It
// makes one last attempt at what is unsent, and may be called more than once.
//
// Without NOTIFY_SOCKET in the environment, Notify starts nothing. Its error
// names a variable that cannot be read; stop is never nil.
func Notify(reg *health.Registry) (stop func(), err error) {
	if reg == nil {
		return func() {}, errors.New("systemd: the registry is nil")
	}
	u, err := unitFromEnv()
	if err != nil {
		return func() {}, fmt.Errorf("systemd: %w", err)
	}
	if u.socket == "" {
		return func() {}, nil
	}

	n := &notifier{reg: reg, unit: u}
	n.log.Logger = reg.Logger()
	if u.otherPID != 0 {
		n.log.Add(slog.LevelWarn, "health does not feed the systemd watchdog, which is for another process", nil,
			"watchdog_pid", u.otherPID, "pid", os.Getpid())
	}
	ctx, cancel := context.WithCancel(context.Background())
	events, statuses := reg.Watch(ctx), followStatus(ctx, reg)
	done := make(chan struct{})
	go func() {
		defer close(done)
		n.run(ctx, events, statuses)
	}()
	return func() {
		cancel()
		<-done
		n.log.Flush()
	}, nil
}
