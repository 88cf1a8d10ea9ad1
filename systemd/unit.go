package systemd

import (
	"fmt"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/health/health/checkkit"
	"github.com/health/health/internal/envvalue"
)

// writeLimit is how long a message waits for room in the socket.
const writeLimit = 20 * time.Millisecond

// A unit is what systemd has told the process through its environment.
type unit struct {
	socket    string        // empty outside systemd
	feedEvery time.Duration // zero if this process has no watchdog
	otherPID  uint64        // the process that has the watchdog instead, or zero
}

func unitFromEnv() (unit, error) {
	u := unit{socket: strings.TrimSpace(os.Getenv("NOTIFY_SOCKET"))}
	if u.socket == "" {
		return u, nil
	}
	pathOrAbstract := u.socket[0] == '/' || u.socket[0] == '@'
	if len(u.socket) < 2 || !pathOrAbstract {
		return unit{}, fmt.Errorf("NOTIFY_SOCKET is %s: want an absolute path, or @ and an abstract socket's name",
			checkkit.Quote(u.socket))
	}
	usec, err := numberFromEnv("WATCHDOG_USEC")
	if err != nil || usec == 0 {
		return u, err
	}
	pid, err := numberFromEnv("WATCHDOG_PID")
	if err != nil {
		return unit{}, err
	}
	if pid != 0 && pid != uint64(os.Getpid()) {
		u.otherPID = pid
		return u, nil
	}
	const maxUsec = math.MaxInt64 / uint64(time.Microsecond) // A Duration holds no more.
	limit := time.Duration(min(usec, maxUsec)) * time.Microsecond
	u.feedEvery = max(limit/2, time.Millisecond)
	return u, nil
}

// numberFromEnv reads a variable, and returns zero if it is unset.
func numberFromEnv(name string) (uint64, error) {
	value := envvalue.Clean(os.Getenv(name))
	if value == "" {
		return 0, nil
	}
	n, err := strconv.ParseUint(value, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is %s: want a whole number", name, checkkit.Quote(value))
	}
	return n, nil
}

// send writes one datagram. It dials each time, since a connection would not
// survive systemd making its socket anew.
func (u unit) send(message string) error {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: u.socket})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetWriteDeadline(time.Now().Add(writeLimit)); err != nil {
		return err
	}
	_, err = conn.Write([]byte(message))
	return err
}
