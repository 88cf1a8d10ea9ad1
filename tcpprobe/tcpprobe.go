// Package tcpprobe checks that a TCP port or Unix socket accepts connections.
//
// The kernel completes a connection even for a process that is stopped or never
// accepts, so an open port proves little. Set [Config.Expect] to require an
// answer. Errors repeat neither that answer nor a malformed address.
package tcpprobe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/health/health/checkkit"
)

// Config configures a [Checker]. The zero value dials and closes.
type Config struct {
	// Dial opens the connection. Nil means a zero net.Dialer. For TLS, use the
	// DialContext of a tls.Dialer. The connection's linger setting is respected:
	// with 0 it ends in a reset, and leaves no socket in TIME_WAIT.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Send is written once connected. Empty means nothing.
	Send string

	// Expect is what the reply must begin with. Empty means that no reply is
	// waited for.
	Expect string
}

// A Checker opens and closes one connection for each attempt. If MySQL greets it, it
// has a login refused, since that server blocks a host which only connects.
type Checker struct {
	network, address string
	cfg              Config

	isMySQL     atomic.Bool   // The server has greeted us as MySQL does.
	connections atomic.Uint64 // It counts those to a server that is not known to be MySQL.
}

// New returns a checker for "host:port", "[::1]:port" or "unix:/path".
func New(addr string, cfg Config) *Checker {
	if path, ok := strings.CutPrefix(addr, "unix:"); ok {
		return &Checker{network: "unix", address: strings.TrimPrefix(path, "//"), cfg: cfg}
	}
	if strings.HasPrefix(addr, "/") {
		return &Checker{network: "unix", address: addr, cfg: cfg}
	}
	return &Checker{network: "tcp", address: addr, cfg: cfg}
}

// Validate reports a malformed address.
func (c *Checker) Validate() error {
	if c.network == "unix" {
		if c.address == "" {
			return errors.New(`tcpprobe: "unix:" needs a path`)
		}
		return nil
	}
	host, port, err := net.SplitHostPort(c.address)
	switch {
	case strings.Contains(c.address, "://"):
		return errors.New("tcpprobe: the address is a URL, not host:port; give only its host and port")
	case err != nil || strings.ContainsAny(host, "/@?=; \t\r\n"):
		return errors.New("tcpprobe: the address is not host:port, [IPv6]:port or unix:/path")
	case !isPort(port):
		return errors.New("tcpprobe: the address needs a port from 1 to 65535")
	}
	return nil
}

// Check connects, makes the exchange if there is one, and closes.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	ctx, cancel := checkkit.EndEarly(ctx)
	defer cancel()
	dial := c.cfg.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	began := time.Now()
	conn, err := checkkit.DialAny(ctx, dial, c.network, c.address)
	if err != nil {
		err = fmt.Errorf("connecting to %s: %w", c.address, checkkit.Blame(ctx, err))
		return checkkit.OrReason(err, "unreachable")
	}
	dialTime := time.Since(began)
	defer conn.Close()
	stopWatching := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stopWatching()

	if err := c.exchange(conn); err != nil {
		err = fmt.Errorf("connected to %s, then: %w", c.nameOf(conn), checkkit.Blame(ctx, err))
		return checkkit.OrReason(err, "unexpected answer")
	}
	mayBeMySQL := c.cfg.Send == "" && c.network == "tcp"
	if mayBeMySQL {
		if err := c.leaveMySQL(conn, dialTime, checkkit.TimeLeft(ctx)); err != nil {
			return fmt.Errorf("connected to %s, but %w", c.nameOf(conn), err)
		}
	}
	c.finish(ctx, conn)
	return nil
}

// nameOf returns the checker's address, and the one that has answered if that differs.
// A name may have many addresses, of which only one is at fault.
func (c *Checker) nameOf(conn net.Conn) string {
	answerer, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || answerer.String() == c.address {
		return c.address
	}
	return fmt.Sprintf("%s (at %s)", c.address, answerer)
}

// exchange writes Config.Send, and reads until the reply is known to match Config.Expect or to differ.
func (c *Checker) exchange(conn net.Conn) error {
	if c.cfg.Send != "" {
		if _, err := io.WriteString(conn, c.cfg.Send); err != nil {
			return err
		}
	}
	want := []byte(c.cfg.Expect)
	got := make([]byte, len(want))
	for have := 0; have < len(want); {
		n, err := conn.Read(got[have:])
		have += n
		if !bytes.HasPrefix(want, got[:have]) {
			return fmt.Errorf("the reply does not begin with %s", checkkit.Quote(c.cfg.Expect))
		}
		if err != nil && have < len(want) {
			return fmt.Errorf("reply ended after %d of %d bytes: %w", have, len(want), err)
		}
	}
	return nil
}

// finish ends the conversation in order. Closing a socket that holds unread
// data, such as a greeting, sends a reset, which servers log as an error. So it
// briefly reads what is left. The check has passed by now, whatever happens here.
func (c *Checker) finish(ctx context.Context, conn net.Conn) {
	half, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		return
	}
	// Saying that there is no more to send lets the server end the wait. But that
	// FIN leads to TIME_WAIT, which a user's dialer may have chosen to avoid.
	if c.cfg.Dial == nil {
		if err := half.CloseWrite(); err != nil {
			return
		}
	}
	wait := min(briefWait, checkkit.TimeLeft(ctx)/4)
	if err := conn.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return
	}
	_, _ = io.CopyN(io.Discard, conn, 64<<10)
}

// briefWait is how long we listen for what a server may send unasked. It is short because
// it delays the result when the server stays silent.
const briefWait = 5 * time.Millisecond

func isPort(text string) bool {
	n, err := strconv.ParseUint(text, 10, 16)
	return err == nil && n > 0
}
