package kvstore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// Why etcd could not be read. Test for them with [errors.Is].
var (
	// ErrUnreachable means that no endpoint accepts a connection.
	ErrUnreachable = cause("etcd is unreachable", "unreachable")

	// ErrNoQuorum means that the members that answer have no leader.
	ErrNoQuorum = cause("etcd has no quorum", "no quorum")

	// ErrTimeout means that no answer came, as when packets are dropped. It is
	// the registry's own error, so it does not matter which of the two gave up
	// first.
	ErrTimeout = health.ErrTimeout

	// ErrCredentials means that a password, token or certificate is missing or
	// was rejected.
	ErrCredentials = cause("etcd credentials were not accepted", "credentials refused")

	// ErrClientClosed means that the client has been closed. It cannot recover,
	// so the check fails without grace.
	ErrClientClosed = cause("etcd client is closed", "client is closed")
)

// What can be wrong though etcd answers.
var (
	// ErrAlarm means that a NOSPACE or CORRUPT alarm is raised.
	ErrAlarm = cause("etcd has an alarm", "alarm")

	// ErrStale means that a [Feed]'s cache did not catch up within the attempt.
	ErrStale = cause("the cache is behind etcd", "cache is stale")

	// ErrOldServer is a [Feed]'s warning that it cannot rely on the watch:
	// before 3.4.31 and 3.5.13, etcd may report progress ahead of the events.
	ErrOldServer = cause("etcd is too old to prove the cache current", "server is too old")

	// ErrRecordMissing means that the key of a [Registration] or a [Record] does not exist.
	ErrRecordMissing = cause("this replica's record is missing", "record is missing")

	// ErrRecordReplaced means that the key of a [Registration] or a [Record] was overwritten.
	ErrRecordReplaced = cause("this replica's record was overwritten", "record was overwritten")

	// ErrRecordOutdated is a [Registration]'s warning that etcd has not taken its latest value.
	ErrRecordOutdated = cause("this replica's record has an old value", "value is old")
)

func cause(text, reason string) error { return health.WithReason(errors.New(text), reason) }

// classify wraps an error of the raw gRPC stub in its cause.
func classify(raw error) error {
	err := rpctypes.Error(raw)
	code := status.Code(raw)
	noLeader := isAny(err, rpctypes.ErrNoLeader, rpctypes.ErrLeaderChanged,
		rpctypes.ErrNotLeader, rpctypes.ErrTimeoutDueToLeaderFail)
	loginRefused := isAny(err, rpctypes.ErrAuthFailed, rpctypes.ErrUserEmpty,
		rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision)
	timedOut := isAny(err, context.DeadlineExceeded, rpctypes.ErrTimeout,
		rpctypes.ErrTimeoutDueToConnectionLost, rpctypes.ErrTimeoutWaitAppliedIndex)
	switch {
	case noLeader:
		return fmt.Errorf("%w: %w", ErrNoQuorum, err)
	case loginRefused || code == codes.Unauthenticated || isBadCertificate(raw):
		return fmt.Errorf("%w: %w", ErrCredentials, err)
	case timedOut || code == codes.DeadlineExceeded:
		return fmt.Errorf("etcd %w: %w", ErrTimeout, err)
	case code == codes.Unavailable:
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	default:
		return checkkit.OrReason(fmt.Errorf("etcd: %w", err), "request refused")
	}
}

// isBadCertificate reports whether a TLS handshake failed over a certificate.
// gRPC keeps only the text of such a failure.
func isBadCertificate(raw error) bool {
	if status.Code(raw) != codes.Unavailable {
		return false
	}
	text := raw.Error()
	return strings.Contains(text, "tls: ") && strings.Contains(text, "certificate")
}

// warnUnlessCrashed returns the result of an attempt that could not tell.
func warnUnlessCrashed(err error) error {
	if errors.Is(err, health.ErrPanic) {
		return err
	}
	return health.Degraded(health.WithReason(err, "cannot tell"))
}

// refused says what could not be done to a key. It leaves nil as it is.
func refused(doing, key string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		denied := fmt.Errorf("%s %q: give the client's user that permission: %w", doing, key, err)
		return health.WithReason(denied, "permission denied")
	}
	return fmt.Errorf("%s %q: %w", doing, key, err)
}

// informativeness ranks the failures of one attempt: a member that says what is wrong
// tells more than one that is silent or gone.
func informativeness(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrUnreachable):
		return 1
	case errors.Is(err, ErrTimeout):
		return 2
	case errors.Is(err, ErrNoQuorum):
		return 4
	default:
		return 3
	}
}

// isTooLarge reports whether a message exceeded a limit of gRPC's. The client
// gives etcd's own errors of that code, such as "too many requests", another type.
func isTooLarge(err error) bool { return status.Code(err) == codes.ResourceExhausted }

// isUnsupported reports whether the server lacks a call or an option, as kine may.
// Of leases it says so only in words.
func isUnsupported(err error) bool {
	if err == nil {
		return false
	}
	return status.Code(err) == codes.Unimplemented || strings.HasSuffix(err.Error(), "is not supported")
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
