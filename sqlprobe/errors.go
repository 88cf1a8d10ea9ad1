package sqlprobe

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/outcome"
)

var (
	errClosed = health.WithReason(errors.New("sqlprobe: the checker is closed"), "closed")
	errFull   = health.WithReason(errors.New("database has no room for another connection"), "too many connections")
)

// connectError says which kind of failure to connect err is.
func connectError(err error) error {
	code, _ := serverError(err)
	switch code {
	case "28000", "28P01", // PostgreSQL
		"1044", "1045", "1698", "1820", "1862", "3118", "4151": // MySQL and MariaDB: denied, expired or locked
		err = health.WithReason(fmt.Errorf("database refused the credentials: %w", withoutDSN(err)), "credentials refused")
		return health.RetryAfter(err, time.Minute) // a server may lock an account that fails often
	case "53300", "1040", "1203", "1226":
		return fmt.Errorf("%w: %w", errFull, withoutDSN(err))
	case "":
		if networkError(err) != nil || errors.Is(err, health.ErrTimeout) {
			return health.WithReason(fmt.Errorf("database is unreachable: %w", withoutDSN(err)), "unreachable")
		}
		return outcome.OrReason(fmt.Errorf("connecting to the database: %w", withoutDSN(err)), "cannot connect")
	}
	return health.WithReason(fmt.Errorf("database refused the connection: %w", withoutDSN(err)), "connection refused")
}

// The MySQL driver's errors have no method that gives their number.
var mysqlNumber = regexp.MustCompile(`^Error (\d{4})[ :]`)

// serverError finds the server's own words in err, and their code: a SQLSTATE,
// or MySQL's number.
func serverError(err error) (code string, found error) {
	var postgres interface {
		error
		SQLState() string
	}
	if errors.As(err, &postgres) {
		return postgres.SQLState(), postgres
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if match := mysqlNumber.FindStringSubmatch(fmt.Sprint(err)); match != nil {
			return match[1], err
		}
	}
	return "", nil
}

func networkError(err error) error {
	if op := (*net.OpError)(nil); errors.As(err, &op) {
		return op
	}
	if dns := (*net.DNSError)(nil); errors.As(err, &dns) {
		return dns
	}
	return nil
}

// A reworded error wraps a driver's error without repeating its text.
type reworded struct {
	text  string
	cause error
}

func (r *reworded) Error() string { return r.text }
func (r *reworded) Unwrap() error { return r.cause }

// withoutDSN gives err a text that does not hold the connection string. A
// connector does not reveal that string, so this goes by what one looks like.
func withoutDSN(err error) error {
	if _, words := serverError(err); words != nil {
		return &reworded{fmt.Sprint(words), err}
	}
	if words := networkError(err); words != nil {
		return &reworded{fmt.Sprint(words), err}
	}
	for cause := err; cause != nil; cause = errors.Unwrap(cause) {
		text := fmt.Sprint(cause)
		if !strings.ContainsAny(text, "=@") && !strings.Contains(text, "://") {
			return &reworded{text, err}
		}
		if strings.Contains(strings.ToLower(text), "pars") { // a parser's causes quote pieces of its input
			return &reworded{"the driver could not parse its input; check the connection string", err}
		}
	}
	return &reworded{fmt.Sprintf("the driver's error, of type %T, is withheld since it may hold the connection string", err), err}
}
