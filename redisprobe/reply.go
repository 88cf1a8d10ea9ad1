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

// This file sorts errors, in the words of servers, proxies and three clients.

type kind uint8

const (
	done     kind = iota
	unclear       // words that we do not know
	denied        // this one command: by an ACL, or since it is another node's
	noWrites      // a fault, for a service that writes
	faulty
	cut      // the connection failed
	poolFull // the client has no connection to spare
)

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

// starts are how errors begin, after any "ERR ", which not every client keeps.
var starts = []struct {
	text string
	reply
}{
	{"LOADING", reply{faulty, errLoading}},
	{"MASTERDOWN", reply{faulty, errNoPrimary}},
	{"CLUSTERDOWN", reply{faulty, errClusterDown}},
	{"NOAUTH", reply{faulty, errBadLogin}},
	{"WRONGPASS", reply{faulty, errBadLogin}},
	{"invalid password", reply{faulty, errBadLogin}},
	{"invalid username-password", reply{faulty, errBadLogin}},
	{"AUTH ", reply{faulty, errBadLogin}}, // as when the server has no password, and the client has one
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
	{"WRONGTYPE", reply{kind: done}}, // the key is in use, which a server finds out last
	{"redis: nil", reply{kind: done}},
	{"valkey nil message", reply{kind: done}},
	{"redis: connection pool timeout", reply{kind: poolFull}},
	{"redis: connection pool exhausted", reply{kind: poolFull}},
	{"redigo: connection pool exhausted", reply{kind: poolFull}},
}

func sort(err error) reply {
	if err == nil {
		return reply{}
	}
	err = checkkit.HideConnectionString(err)
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		text := strings.TrimPrefix(fmt.Sprint(cause), "ERR ")
		for _, start := range starts {
			switch {
			case !strings.HasPrefix(text, start.text):
			case start.err != nil:
				return reply{start.kind, fmt.Errorf("%w: %w", start.err, err)}
			default:
				return reply{start.kind, err}
			}
		}
	}
	// While it logs in, go-redis takes the system's error out of its net.OpError.
	network := errors.As(err, new(*net.OpError)) || errors.As(err, new(*os.SyscallError))
	if network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return reply{cut, err}
	}
	return reply{unclear, err}
}
