package redisprobe

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// This file reads errors, which come in the words of servers, proxies and three clients.

// A kind says how a command went.
type kind uint8

const (
	succeeded     kind = iota
	unclear            // The error is in words that we do not know.
	denied             // This one command is refused: by an ACL, or since the key is another node's.
	noWrites           // The server refuses writes, which is a fault for a service that writes.
	faulty             // The server is of no use to any service.
	connectionCut      // The connection has failed.
	poolFull           // The client has no connection to spare.
)

// A reply is how a command went, and the error that says so.
type reply struct {
	kind kind
	err  error
}

var (
	errLoading     = fault("server is loading its data", "loading")
	errReadOnly    = fault("server is a read-only replica", "read-only")
	errNoPrimary   = fault("server is a replica that has lost its primary", "no primary")
	errClusterDown = fault("cluster is down", "cluster is down")
	errUnreachable = fault("server is unreachable", "unreachable")

	errBadLogin = health.RetryAfter(fault("server refused the credentials", "credentials refused"), loginPause)
)

// loginPause follows what may be a refused login. A proxy or a managed service may lock an
// account that fails often.
const loginPause = 30 * time.Second

func fault(text, reason string) error { return health.WithReason(errors.New(text), reason) }

// knownErrors lists errors by how they begin. That is after any "ERR ", which not every client keeps.
var knownErrors = []struct {
	prefix string
	reply
}{
	{"LOADING", reply{faulty, errLoading}},
	{"MASTERDOWN", reply{faulty, errNoPrimary}},
	{"CLUSTERDOWN", reply{faulty, errClusterDown}},
	{"NOAUTH", reply{faulty, errBadLogin}},
	{"WRONGPASS", reply{faulty, errBadLogin}},
	{"invalid password", reply{faulty, errBadLogin}},
	{"invalid username-password", reply{faulty, errBadLogin}},
	{"AUTH ", reply{faulty, errBadLogin}}, // The client has a password, and the server has none.
	{"Client sent AUTH", reply{faulty, errBadLogin}},
	{"max number of clients", reply{faulty, fault("server takes no more connections", "too many connections")}},
	{"BUSY ", reply{faulty, fault("server is busy with a script", "busy")}},
	{"READONLY", reply{noWrites, errReadOnly}},
	{"OOM", reply{noWrites, fault("server is out of memory", "out of memory")}},
	{"NOREPLICAS", reply{noWrites, fault("server has too few replicas to accept writes", "too few replicas")}},
	{"MISCONF", reply{noWrites, fault("server cannot save its data", "cannot save")}},
	{"NOPERM", reply{kind: denied}},
	{"MOVED ", reply{kind: denied}},
	{"ASK ", reply{kind: denied}},
	{"WRONGTYPE", reply{kind: succeeded}}, // The key is in use, which a server finds out last.
	{"redis: nil", reply{kind: succeeded}},
	{"valkey nil message", reply{kind: succeeded}},
	{"redis: connection pool timeout", reply{kind: poolFull}},
	{"redis: connection pool exhausted", reply{kind: poolFull}},
	{"redigo: connection pool exhausted", reply{kind: poolFull}},
}

// classify reads the error of a command.
func classify(err error) reply {
	if err == nil {
		return reply{kind: succeeded}
	}
	err = checkkit.HideConnectionString(err)
	known, found := lookUp(err)
	switch {
	case found && known.err != nil:
		return reply{known.kind, fmt.Errorf("%w: %w", known.err, err)}
	case found:
		return reply{known.kind, err}
	case isNetworkError(err):
		return reply{connectionCut, err}
	}
	return reply{unclear, err}
}

// lookUp finds err, or an error that it wraps, among knownErrors.
func lookUp(err error) (_ reply, found bool) {
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		text := strings.TrimPrefix(fmt.Sprint(cause), "ERR ")
		for _, known := range knownErrors {
			if strings.HasPrefix(text, known.prefix) {
				return known.reply, true
			}
		}
	}
	return reply{}, false
}

func isNetworkError(err error) bool {
	// While it logs in, go-redis takes the system's error out of its net.OpError.
	return errors.As(err, new(*net.OpError)) || errors.As(err, new(*os.SyscallError)) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
