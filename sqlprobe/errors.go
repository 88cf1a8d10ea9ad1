package sqlprobe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// This file reads the errors of drivers, and puts them into words.

var errClosed = health.WithReason(errors.New("sqlprobe: the checker is closed"), "closed")

// A cause is what an error means to us.
type cause int

const (
	unexplained    cause = iota // We cannot read it.
	connectionLost              // The network failed, or the server ended the session.
	badCredentials              // The server refused the login.
	serverFull                  // The server takes no more connections.
	turnedAway                  // The server refused the connection, and not for its credentials.
	serverError                 // The server gave some other code.
	wrongAnswer                 // The query ran, and did not give true.
)

// A fault is a failure to connect, or to get the right answer.
type fault struct {
	error
	cause      cause
	mayBeLogin bool // Repeating it may lock the account.
}

func (f fault) Unwrap() error { return f.error }

// mayBeRefusal reports whether a server may have refused a new connection, while its open ones work.
func (f fault) mayBeRefusal() bool { return f.mayBeLogin || f.cause == serverFull }

// isAnswer reports whether the fault came from a connection that is alive.
func (f fault) isAnswer() bool { return f.cause == wrongAnswer || f.cause == serverError }

// faultIn returns the fault that err wraps, or the zero fault.
func faultIn(err error) fault {
	var found *fault
	if errors.As(err, &found) {
		return *found
	}
	return fault{}
}

// codesOfCause holds PostgreSQL's SQLSTATEs, and the numbers of MySQL, MariaDB and SQL Server.
var codesOfCause = map[cause][]string{
	badCredentials: { // The account is denied, expired or locked.
		"28000", "28P01",
		"mysql 1044", "mysql 1045", "mysql 1698", "mysql 1820", "mysql 1862",
		"mysql 3118", "mysql 3955", "mysql 4150", "mysql 4151",
		"mssql 18452", "mssql 18456", "mssql 18470", "mssql 18486", "mssql 18487", "mssql 18488",
	},
	serverFull:     {"53300", "mysql 1040", "mysql 1203", "mysql 1226", "mssql 17809"},
	turnedAway:     {"3D000", "57P03", "mysql 1049", "mysql 1053"}, // It is missing, starting or stopping.
	connectionLost: {"57P01", "57P02", "57P04", "57P05", "mysql 4031"},
}

// causeOfWords is for PgBouncer, which has one code for everything, and for drivers that give none.
var causeOfWords = []struct {
	words *regexp.Regexp
	cause cause
}{
	{regexp.MustCompile(`(?i)authentication failed|login failed for user|no such user`), badCredentials},
	{regexp.MustCompile(`(?i)ORA-(01017|2800[01])`), badCredentials},
	{regexp.MustCompile(`no more connections allowed`), serverFull},
	{regexp.MustCompile(`no such database|unsupported startup parameter|SSL required|" is disabled`), turnedAway},
	{regexp.MustCompile(`dial tcp|i/o timeout|connection reset by peer|broken pipe`), connectionLost},
}

// causeOf reads a driver's error.
func causeOf(err error) cause {
	code := serverCode(err)
	for cause, codes := range codesOfCause {
		if slices.Contains(codes, code) {
			return cause
		}
	}
	for _, known := range causeOfWords {
		if known.words.MatchString(fmt.Sprint(err)) {
			return known.cause
		}
	}
	switch {
	case code != "":
		return serverError
	case errors.As(err, new(*net.OpError)), errors.As(err, new(*net.DNSError)),
		errors.Is(err, context.DeadlineExceeded):
		return connectionLost
	}
	return unexplained
}

// The MySQL driver's errors have no method that gives their number.
var mysqlNumber = regexp.MustCompile(`(?:^|: )Error (\d{4})[ :]`)

// serverCode returns the code of a server's error as codesOfCause spells it, or else "".
func serverCode(err error) string {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return postgres.SQLState()
	}
	var sqlServer interface{ SQLErrorNumber() int32 }
	if errors.As(err, &sqlServer) {
		return "mssql " + strconv.Itoa(int(sqlServer.SQLErrorNumber()))
	}
	if match := mysqlNumber.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return "mysql " + match[1]
	}
	return ""
}

// mayBeLogin reports whether an error may be a refused login. Some drivers log in only at
// a connection's first use, so with one that we do not know, a query's error may be one too.
func mayBeLogin(cause cause, engine engine, connecting bool) bool {
	if engine == embedded {
		return false
	}
	switch cause {
	case badCredentials:
		return true
	case serverError:
		return connecting || engine == unknownEngine
	case unexplained:
		return engine == unknownEngine
	default:
		return false
	}
}

// connectError describes a failure to connect.
func connectError(err error, engine engine) error {
	cause := causeOf(err)
	var described error
	switch cause {
	case badCredentials:
		described = explain(err, "database refused the credentials", "credentials refused")
	case serverFull:
		described = explain(err, "database takes no more connections", "too many connections")
	case connectionLost:
		described = explain(err, "database is unreachable", "unreachable")
	case turnedAway, serverError:
		described = explain(err, "database refused the connection", "connection refused")
	default:
		described = fmt.Errorf("connecting to the database: %w", checkkit.HideConnectionString(err))
		described = checkkit.OrReason(described, "cannot connect")
	}
	return &fault{described, cause, mayBeLogin(cause, engine, true)}
}

// queryError describes the failure of a query, or of a ping if query is empty.
func queryError(query string, err error, engine engine) error {
	cause := causeOf(err)
	if cause == badCredentials || cause == serverFull { // The driver, or a pooler, logs in at first use.
		return connectError(err, engine)
	}
	what := "query failed"
	if query == "" {
		what = "ping failed"
	}
	described := checkkit.OrReason(fmt.Errorf("%s: %w", what, checkkit.HideConnectionString(err)), what)
	return &fault{described, cause, mayBeLogin(cause, engine, false)}
}

func explain(err error, text, reason string) error {
	return health.WithReason(fmt.Errorf("%s: %w", text, checkkit.HideConnectionString(err)), reason)
}

func wrongAnswerError(text, reason string) error {
	return &fault{error: health.WithReason(errors.New(text), reason), cause: wrongAnswer}
}
