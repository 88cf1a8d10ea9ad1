package tcpprobe

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/health/health"
)

// MySQL and MariaDB block a host after 100 connections in a row that end before their
// handshake. A login that is refused does not count, so this file makes one, for a user
// that nobody has.

const probeUser = "health-tcpprobe"

// The first byte of a server's packet says what it is.
const (
	packetOK           = 0x00
	packetGreeting     = 0x0a // This is the version of the protocol.
	packetSwitchPlugin = 0xfe
	packetError        = 0xff
)

// These are the codes of the errors with which a server turns a host away.
const (
	codeHostBlocked    = 1129
	codeHostNotAllowed = 1130
)

const quitCommand = "\x01"

var loginRequest = "\x01\x82\x08\x00" + // We speak protocol 4.1, with plugins.
	"\x00\x00\x00\x01" + // The largest packet has 16 MiB.
	"\x2d" + // The character set is utf8mb4.
	strings.Repeat("\x00", 23) + // These bytes are reserved.
	probeUser + "\x00" +
	"\x00" + // The password is empty.
	"caching_sha2_password\x00"

var errBlocked = health.WithReason(errors.New("MySQL has blocked this host, or does not allow it"), "host is blocked")

// greetingWait returns how long to wait for a server that may speak first. Most do
// not, so that is long only where MySQL is likely, and now and then to find out.
func (c *Checker) greetingWait(dialTime, left time.Duration) time.Duration {
	if c.isMySQL.Load() || strings.HasSuffix(c.address, ":3306") {
		return left / 2
	}
	// The eighth connection waits longer, and so does every 32nd after it.
	count := c.connections.Add(1)
	if count%32 == 8 {
		return min(250*time.Millisecond, left/4)
	}
	return min(briefWait+2*dialTime, left/4)
}

// leaveMySQL ends a conversation in order if the server is MySQL. left is the time that the
// attempt still has. The only error is that of a server which refuses this host.
func (c *Checker) leaveMySQL(conn net.Conn, dialTime, left time.Duration) error {
	wait := c.greetingWait(dialTime, left)
	if conn.SetReadDeadline(time.Now().Add(wait)) != nil {
		return nil
	}
	// The exchange has read the expected text already, and that may be the start of the greeting.
	server := io.MultiReader(strings.NewReader(c.cfg.Expect), conn)
	first := readPacket(server)
	if first.sequence != 0 || len(first.body) < 3 {
		return nil
	}
	switch {
	case first.is(packetError):
		code := binary.LittleEndian.Uint16(first.body[1:])
		if code == codeHostBlocked || code == codeHostNotAllowed {
			return errBlocked
		}
	case first.is(packetGreeting):
		c.isMySQL.Store(true)
		// The check has passed, whatever happens from here on.
		_ = conn.SetDeadline(time.Now().Add(left / 3))
		attemptLogin(server, conn)
	}
	return nil
}

// attemptLogin completes the handshake with a server that has greeted us.
func attemptLogin(from io.Reader, to io.Writer) {
	writePacket(to, 1, loginRequest)
	answer := readPacket(from)
	if answer.is(packetSwitchPlugin) {
		writePacket(to, answer.sequence+1, "")
		answer = readPacket(from)
	}
	if answer.is(packetOK) {
		// An anonymous account has matched, so there is a session to end.
		writePacket(to, 0, quitCommand)
	}
}

// A packet is one message of the protocol.
type packet struct {
	sequence byte
	body     []byte
}

func (p packet) is(kind byte) bool { return len(p.body) > 0 && p.body[0] == kind }

// readPacket returns the zero packet unless a whole one of under 1 KiB comes.
func readPacket(r io.Reader) packet {
	// The header has three bytes of length, the lowest first, and then the sequence number.
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return packet{}
	}
	length := int(header[0]) | int(header[1])<<8 | int(header[2])<<16
	if length >= 1<<10 {
		return packet{}
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(r, body); err != nil {
		return packet{}
	}
	return packet{sequence: header[3], body: body}
}

// writePacket sends a body of under 256 bytes. If that fails, the next read notices.
func writePacket(w io.Writer, sequence byte, body string) {
	header := []byte{byte(len(body)), 0, 0, sequence}
	_, _ = w.Write(append(header, body...))
}
