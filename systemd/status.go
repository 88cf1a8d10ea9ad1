package systemd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/health/health"
)

// maxCauses keeps a line of the longest names below 4,096 bytes, above which
// systemd drops a message.
const maxCauses = 10

// followStatus yields the status line after each change. It has a goroutine of
// its own because Registry.Err calls the Error methods of the checkers' errors,
// and one that blocks must not starve the watchdog.
func followStatus(ctx context.Context, reg *health.Registry) <-chan string {
	statuses := make(chan string)
	go func() {
		for range reg.Watch(ctx) {
			began := time.Now()
			line := status(reg)
			took := time.Since(began)
			select {
			case statuses <- line:
			case <-ctx.Done():
			}
			// The line costs more the more checks there are, and thousands of changes may be on
			// their way. The pause keeps this work to about a twentieth of the time.
			select {
			case <-time.After(min(20*took, time.Second)):
			case <-ctx.Done():
			}
		}
	}()
	return statuses
}

// status returns the line that "systemctl status" shows.
//
// It goes by Err, since a Report does not tell which checks hold readiness
// back: a pending one that is back from Off does not, and after Resume a passing
// one may.
func status(reg *health.Registry) string {
	if reg.IsDraining() && reg.IsLive() {
		return "Stopping"
	}
	var all interface{ WrappedErrors() []error }
	if !errors.As(reg.Err(health.Readiness), &all) {
		return "Ready"
	}
	errs := all.WrappedErrors()
	var causes []string
	for _, err := range errs[:min(len(errs), maxCauses)] {
		// Each is a step of the life cycle, or a check's name, a colon and its error.
		cause, _, _ := strings.Cut(err.Error(), ":")
		causes = append(causes, cause)
	}
	line := strings.Join(causes, ", ")
	if more := len(errs) - len(causes); more > 0 {
		line += fmt.Sprintf(" and %d more", more)
	}
	if !reg.IsLive() {
		return "Not live, not ready: " + line
	}
	return "Not ready: " + line
}
