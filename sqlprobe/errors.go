package sqlprobe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/dsn"
	"github.com/health/health/internal/outcome"
)

const loginPause = time.Minute // a server may lock an account that fails often

var errClosed = health.WithReason(errors.New("sqlprobe: the checker is closed"), "closed")

type (
	wrongAnswer     struct{ error } // of a connection that is alive
	noNewConnection struct{ error }
)

func (e wrongAnswer) Unwrap() error     { return e.error }
func (e noNewConnection) Unwrap() error { return e.error }

// connectError says which kind of failure to connect err is.
func connectError(err error) error {
	say := func(text, reason string) error {
		return health.WithReason(fmt.Errorf("%s: %w", text, dsn.Without(err)), reason)
	}
	code := serverCode(err)
	if code == "08P01" && strings.Contains(fmt.Sprint(err), "authentication failed") { // PgBouncer has one code for all
		code = "28P01"
	}
	switch code {
	case "28000", "28P01", // PostgreSQL
		"1044", "1045", "1698", "1820", "1862", "3118", "3955", "4150", "4151": // MySQL and MariaDB: denied, expired or locked
		return noNewConnection{health.RetryAfter(say("database refused the credentials", "credentials refused"), loginPause)}
	case "53300", "08P01", "1040", "1203", "1226":
		return noNewConnection{say("database takes no more connections", "too many connections")}
	case "":
		if errors.As(err, new(*net.OpError)) || errors.As(err, new(*net.DNSError)) || errors.Is(err, context.DeadlineExceeded) {
			return say("database is unreachable", "unreachable")
		}
		return outcome.OrReason(fmt.Errorf("connecting to the database: %w", dsn.Without(err)), "cannot connect")
	}
	return say("database refused the connection", "connection refused")
}

func queryError(query string, err error) error {
	what := "query failed"
	if query == "" {
		what = "ping failed"
	}
	failure := outcome.OrReason(fmt.Errorf("%s: %w", what, dsn.Without(err)), what)
	if code := serverCode(err); code != "" && !strings.HasPrefix(code, "57P") && code != "4031" { // those end a connection
		return wrongAnswer{failure}
	}
	return failure
}

// The MySQL driver's errors have no method that gives their number.
var mysqlNumber = regexp.MustCompile(`(?:^|: )Error (\d{4})[ :]`)

// serverCode returns the SQLSTATE or MySQL's number of a server's error, or else "".
func serverCode(err error) string {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return postgres.SQLState()
	}
	if match := mysqlNumber.FindStringSubmatch(fmt.Sprint(err)); match != nil {
		return match[1]
	}
	return ""
}
