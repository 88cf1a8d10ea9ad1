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

// poolPause is the wait before a command is tried again, when the client had no connection for it.
const poolPause = 100 * time.Millisecond

// An exam is one call. The first fault ends it: from then on, no command is sent. It needs
// none of its commands to be allowed, and learns what it can from those that are.
type exam struct {
	*Checker
	fault    error
	declined error // It is the error of the last command that failed without being a fault.
	served   bool  // A command has worked, so the client can log in.
}

// A description is what a server says of itself. A text is empty if the server did not give it.
type description struct {
	info    string // It is the reply to INFO.
	cluster string // It is the reply to CLUSTER INFO.
	hungUp  bool   // The connection was cut in answer to one of the two.
}

// run returns the verdict on the server.
func (e *exam) run(ctx context.Context) error {
	if e.shutOut.Load() {
		// Each command may be a refused login, so we begin with the one that must work.
		e.get(ctx)
	}
	_, ping := e.send(ctx, "PING")
	e.faultIfCut(ping)

	server := e.describe(ctx)
	if err := server.fault(); err != nil {
		return err
	}
	role := field(server.info, "role")
	works := ping.kind == succeeded || role != ""
	if role == "" || server.hungUp {
		// A proxy answers PING itself, so only a key shows what is behind it.
		read := e.read(ctx)
		works = works || read.kind == succeeded
	}
	wrote := false
	if e.cfg.Writes {
		wrote = e.write(ctx).kind == succeeded
	}
	if e.fault != nil {
		return e.fault
	}
	if server.hungUp {
		until := time.Now().Add(hangUpPause)
		e.noInfoUntil.Store(&until)
	}

	switch {
	case wrote:
		return nil
	case e.cfg.Writes:
		return e.judgeWritesByRole(server)
	case !works:
		return cannotTell(fmt.Errorf("cannot tell whether the server works; allow PING or INFO: %w", e.declined))
	}
	return nil
}

// describe asks the server about itself, unless a proxy has lately hung up on that.
func (e *exam) describe(ctx context.Context) description {
	until := e.noInfoUntil.Load()
	if until != nil && !time.Now().After(*until) {
		return description{}
	}
	info, answer := e.send(ctx, "INFO")
	if answer.kind == connectionCut {
		return description{hungUp: true}
	}
	mayBeCluster := field(info, "role") == "" || field(info, "cluster_enabled") == "1"
	if !mayBeCluster {
		return description{info: info}
	}
	cluster, answer := e.send(ctx, "CLUSTER", "INFO")
	return description{info: info, cluster: cluster, hungUp: answer.kind == connectionCut}
}

// fault returns what the server itself says is wrong, or nil.
func (d description) fault() error {
	switch {
	case field(d.info, "loading") == "1":
		return errLoading
	case field(d.info, "master_link_status") == "down":
		return errNoPrimary
	case field(d.cluster, "cluster_state") == "fail":
		return errClusterDown
	}
	return nil
}

// judgeWritesByRole gives the verdict for a service that writes, when our own write was declined.
func (e *exam) judgeWritesByRole(server description) error {
	role := field(server.info, "role")
	switch {
	case role == "":
		return cannotTell(fmt.Errorf("cannot tell whether the server accepts writes; allow INFO, or SETRANGE on %s: %w",
			checkkit.Quote(e.cfg.Key), e.declined))
	case role == "master", field(server.info, "slave_read_only") == "0":
		return nil
	}
	return errReadOnly
}

// read asks about the key, with the cheapest command that the server knows.
func (e *exam) read(ctx context.Context) reply {
	_, read := e.send(ctx, "EXISTS", e.cfg.Key)
	if read.kind == unclear {
		return e.get(ctx)
	}
	e.faultIfCut(read)
	return read
}

// write writes no bytes to the key.
func (e *exam) write(ctx context.Context) reply {
	// A write may wait while reads work, and it keeps a connection from the application meanwhile.
	ctx, done := e.patient.Hold(ctx)
	defer done()
	_, write := e.send(ctx, "SETRANGE", e.cfg.Key, "0", "")
	e.faultIfCut(write)
	return write
}

// get reads the key. No server or proxy declines that, so an error in unknown words is a
// fault. If no command at all has been served, it may be a refused login.
func (e *exam) get(ctx context.Context) reply {
	_, read := e.send(ctx, "GET", e.cfg.Key)
	e.faultIfCut(read)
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

// faultIfCut takes a cut connection for a fault. It is for the commands on which no proxy hangs up.
func (e *exam) faultIfCut(r reply) {
	if r.kind == connectionCut && e.fault == nil {
		e.fault = fmt.Errorf("%w: %w", errUnreachable, r.err)
	}
}

// send returns the reply's text, if it has one, and how the command went. It waits for a pool
// that is full. The arguments have the type that [Do] takes.
func (e *exam) send(ctx context.Context, args ...any) (string, reply) {
	for e.fault == nil {
		value, err := e.do(ctx, args...)
		answer := classify(checkkit.SafeError(err))
		if answer.kind == succeeded {
			e.served = true
		}
		refusesOurWrites := answer.kind == noWrites && e.cfg.Writes
		switch {
		case ctx.Err() != nil:
			e.fault = checkkit.ErrNoAnswer
		case answer.kind == succeeded:
			return textOf(value), answer
		case answer.kind == poolFull:
			select {
			case <-ctx.Done():
			case <-time.After(poolPause):
			}
		case answer.kind == faulty, refusesOurWrites:
			e.fault = answer.err
		default:
			e.declined = answer.err
			return "", answer
		}
	}
	return "", reply{kind: faulty}
}

// textOf returns the text of a value that [Do] has returned, or "" if it is no text.
func textOf(value any) string {
	if bytes, ok := value.([]byte); ok {
		return string(bytes)
	}
	text, _ := value.(string)
	return strings.TrimPrefix(text, "txt:") // valkey-go keeps the format of a verbatim string.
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
