package redisprobe

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// hangUpPause is how long a command is left out after a proxy has hung up on it. The
// connection may have carried the application's commands too.
const hangUpPause = time.Hour

// An exam is one call. The first fault ends it. It needs none of its commands to be
// allowed, and learns what it can from those that are.
type exam struct {
	*Checker
	fault    error
	declined error // the last such error
	served   bool  // a command has worked, so the client can log in
}

func (e *exam) run(ctx context.Context) error {
	if e.shutOut.Load() {
		// Each command may be a refused login, so we send only the one that must work.
		e.get(ctx)
	}
	_, ping := e.send(ctx, "PING")
	e.needsConnection(ping)
	info, cluster, hungUp := "", "", false
	if skip := e.noInfoUntil.Load(); skip == nil || time.Now().After(*skip) {
		var r reply
		info, r = e.send(ctx, "INFO")
		hungUp = r.kind == cut
		if !hungUp && (field(info, "role") == "" || field(info, "cluster_enabled") == "1") {
			cluster, r = e.send(ctx, "CLUSTER", "INFO")
			hungUp = r.kind == cut
		}
	}
	role := field(info, "role")
	switch {
	case field(info, "loading") == "1":
		return errLoading
	case field(info, "master_link_status") == "down":
		return errNoPrimary
	case field(cluster, "cluster_state") == "fail":
		return errClusterDown
	}

	// A proxy answers PING itself, so only a key shows what is behind it.
	read, write := reply{kind: denied}, reply{kind: denied}
	if role == "" || hungUp {
		if _, read = e.send(ctx, "EXISTS", e.cfg.Key); read.kind == unclear {
			read = e.get(ctx)
		}
		e.needsConnection(read)
	}
	if e.cfg.Writes {
		limited, done := e.patient.Hold(ctx) // a write may wait while reads work
		_, write = e.send(limited, "SETRANGE", e.cfg.Key, "0", "")
		done()
		e.needsConnection(write)
	}
	if hungUp && e.fault == nil {
		until := time.Now().Add(hangUpPause)
		e.noInfoUntil.Store(&until)
	}

	switch {
	case e.fault != nil || write.kind == done:
		return e.fault
	case e.cfg.Writes && role == "":
		return cannotTell(fmt.Errorf("cannot tell whether the server accepts writes; allow INFO, or SETRANGE on %s: %w",
			checkkit.Quote(e.cfg.Key), e.declined))
	case e.cfg.Writes && role != "master" && field(info, "slave_read_only") != "0":
		return errReadOnly
	case ping.kind != done && read.kind != done && role == "":
		return cannotTell(fmt.Errorf("cannot tell whether the server works; allow PING or INFO: %w", e.declined))
	}
	return nil
}

// get reads the key. No server or proxy declines that, so an error in unknown words is a
// fault. If no command at all has been served, it may be a refused login.
func (e *exam) get(ctx context.Context) reply {
	_, read := e.send(ctx, "GET", e.cfg.Key)
	e.needsConnection(read)
	e.shutOut.Store(read.kind == unclear && !e.served)
	if read.kind != unclear {
		return read
	}
	e.fault = checkkit.OrReason(fmt.Errorf("GET failed: %w", read.err), "command failed")
	if !e.served {
		e.fault = health.RetryAfter(e.fault, loginPause)
	}
	return read
}

func cannotTell(err error) error { return health.Degraded(health.WithReason(err, "cannot tell")) }

// needsConnection is for a command on which no proxy hangs up.
func (e *exam) needsConnection(r reply) {
	if r.kind == cut && e.fault == nil {
		e.fault = fmt.Errorf("%w: %w", errUnreachable, r.err)
	}
}

// send returns the reply's text, if it has one, and how the command went.
func (e *exam) send(ctx context.Context, args ...any) (text string, r reply) { // any: see Do
	for e.fault == nil {
		value, err := e.do(ctx, args...)
		r = sort(checkkit.SafeError(err))
		e.served = e.served || r.kind == done
		switch {
		case ctx.Err() != nil:
			e.fault = checkkit.ErrNoAnswer
		case r.kind == poolFull:
			select {
			case <-ctx.Done():
			case <-time.After(100 * time.Millisecond):
			}
		case r.kind == faulty, r.kind == noWrites && e.cfg.Writes:
			e.fault = r.err
		case r.kind != done:
			e.declined = r.err
			return "", r
		default:
			if bytes, ok := value.([]byte); ok {
				return string(bytes), r
			}
			text, _ = value.(string)
			return strings.TrimPrefix(text, "txt:"), r // valkey-go keeps a verbatim string's format
		}
	}
	return "", reply{kind: faulty}
}

// field returns the value of a "name:value" line, or "".
func field(info, name string) string {
	for line := range strings.Lines(info) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
