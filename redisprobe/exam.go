package redisprobe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
)

var (
	errLoading     = fault("server is loading its data", "loading")
	errReadOnly    = fault("server is a read-only replica", "read-only")
	errNoPrimary   = fault("server is a replica that has lost its primary", "no primary")
	errClusterDown = fault("cluster is down", "cluster is down")
	errUnreachable = fault("server is unreachable", "unreachable")

	// A proxy or a managed service may lock an account that fails often.
	errBadLogin = health.RetryAfter(fault("server refused the credentials", "credentials refused"), 30*time.Second)
)

func fault(text, reason string) error { return health.WithReason(errors.New(text), reason) }

// faults explains the codes with which a server's errors begin.
var faults = map[string]error{
	"LOADING":     errLoading,
	"READONLY":    errReadOnly,
	"MASTERDOWN":  errNoPrimary,
	"CLUSTERDOWN": errClusterDown,
	"NOAUTH":      errBadLogin,
	"WRONGPASS":   errBadLogin,
	"OOM":         fault("server is out of memory", "out of memory"),
	"NOREPLICAS":  fault("server has too few replicas to accept writes", "too few replicas"),
	"MISCONF":     fault("server cannot save its data", "cannot save"),
	"BUSY":        fault("server is busy with a script", "busy"),
}

// declines are how the errors begin that concern one command, and not the
// server's health: it is denied, removed, or meant for another node.
var declines = []string{
	"NOPERM ", "ERR unknown command", "ERR unknown subcommand", "ERR This instance has cluster support disabled", "MOVED ", "ASK ",
}

// An exam is one attempt. The first fault ends it.
type exam struct {
	do  Do
	cfg Config

	fault    error
	declined error // the last such error
}

// Check needs none of its commands to be allowed, and learns what it can from
// those that are.
func (e *exam) Check(ctx context.Context) error {
	_, pinged := e.send(ctx, "PING")
	info, _ := e.send(ctx, "INFO")
	role := field(info, "role")
	switch {
	case field(info, "loading") == "1":
		return errLoading
	case field(info, "master_link_status") == "down":
		return errNoPrimary
	}
	if role == "" || field(info, "cluster_enabled") == "1" {
		if cluster, _ := e.send(ctx, "CLUSTER", "INFO"); field(cluster, "cluster_state") == "fail" {
			return errClusterDown
		}
	}
	var read, wrote bool
	if role == "" {
		_, read = e.send(ctx, "EXISTS", e.cfg.Key)
	}
	if e.cfg.Writes {
		_, wrote = e.send(ctx, "SETRANGE", e.cfg.Key, "0", "")
	}

	switch {
	case e.fault != nil || wrote:
		return e.fault
	case e.cfg.Writes && role == "":
		return cannotTell(fmt.Errorf("cannot tell whether the server accepts writes; allow INFO, or SETRANGE on %s: %w",
			safetext.Quote(e.cfg.Key), e.declined))
	case e.cfg.Writes && role != "master" && field(info, "slave_read_only") != "0":
		return errReadOnly
	case !pinged && !read && role == "":
		return cannotTell(fmt.Errorf("cannot tell whether the server works; allow PING or INFO: %w", e.declined))
	}
	return nil
}

func cannotTell(err error) error { return health.Degraded(health.WithReason(err, "cannot tell")) }

// send reports whether the server carried out a command, and returns the reply if
// that is text.
func (e *exam) send(ctx context.Context, args ...any) (text string, done bool) { // any: see Do
	if e.fault == nil {
		e.fault = ctx.Err()
	}
	if e.fault != nil {
		return "", false
	}
	reply, err := e.do(ctx, args...)
	if err != nil {
		return "", e.note(fmt.Sprint(args[0]), outcome.Of(err).Err)
	}
	if bytes, ok := reply.([]byte); ok {
		return string(bytes), true
	}
	text, _ = reply.(string)
	return text, true
}

// note sorts the error of a command into a fault or a decline, unless it shows that
// the server has accepted the command.
func (e *exam) note(command string, err error) (accepted bool) {
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		text := fmt.Sprint(cause)
		if strings.HasPrefix(text, "WRONGTYPE ") { // the key is in use, which a server finds out last
			return true
		}
		if code, _, _ := strings.Cut(text, " "); faults[code] != nil {
			e.fault = fmt.Errorf("%w: %w", faults[code], err)
			return false
		}
		for _, start := range declines {
			if strings.HasPrefix(text, start) {
				e.declined = err
				return false
			}
		}
	}
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		e.fault = fmt.Errorf("%w: %w", errUnreachable, err)
		return false
	}
	e.fault = outcome.OrReason(fmt.Errorf("%s failed: %w", command, err), "command failed")
	return false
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
