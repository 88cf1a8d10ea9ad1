package tcpprobe

import (
	"bytes"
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

var errBlocked = health.WithReason(errors.New("MySQL has blocked this host, or does not allow it"), "host is blocked")

// greetingWait returns how long to wait for a server that may speak first. Most do
// not, so that is long only where MySQL is likely, and now and then to find out.
func (c *Checker) greetingWait(dialled, left time.Duration) time.Duration {
	switch {
	case c.isMySQL.Load() || strings.HasSuffix(c.address, ":3306"):
		return left / 2
	case c.connections.Add(1)%32 == 8:
		return min(250*time.Millisecond, left/4)
	}
	return min(lastWords+2*dialled, left/4)
}

// leaveMySQL ends a conversation in order if the server is MySQL. seen is what has
// been read of it. The error is only that of a server which refuses this host.
func (c *Checker) leaveMySQL(conn net.Conn, seen []byte, wait, left time.Duration) error {
	const protocol, ok, switchPlugin, refusal = 10, 0x00, 0xfe, 0xff
	if conn.SetReadDeadline(time.Now().Add(wait)) != nil {
		return nil
	}
	from := io.MultiReader(bytes.NewReader(seen), conn)
	seq, body := readPacket(from)
	switch {
	case seq != 0 || len(body) < 3:
		return nil
	case body[0] == refusal:
		if code := binary.LittleEndian.Uint16(body[1:]); code == 1129 || code == 1130 {
			return errBlocked
		}
		return nil
	case body[0] != protocol:
		return nil
	}
	c.isMySQL.Store(true)
	_ = conn.SetDeadline(time.Now().Add(left / 3)) // the check has passed, whatever happens here

	// Protocol 4.1 with plugins, the largest packet, a character set, a filler; then the user, no password, and a plugin.
	login := "\x01\x82\x08\x00" + "\x00\x00\x00\x01" + "\x2d" + strings.Repeat("\x00", 23) + probeUser + "\x00\x00caching_sha2_password\x00"
	writePacket(conn, 1, login)
	if seq, body = readPacket(from); len(body) > 0 && body[0] == switchPlugin {
		writePacket(conn, seq+1, "")
		_, body = readPacket(from)
	}
	if len(body) > 0 && body[0] == ok { // an anonymous account has matched
		writePacket(conn, 0, "\x01")
	}
	return nil
}

// readPacket returns no body unless a whole small packet comes.
func readPacket(r io.Reader) (seq byte, body []byte) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil || head[1] > 3 || head[2] != 0 {
		return 0, nil
	}
	body = make([]byte, binary.LittleEndian.Uint16(head[:]))
	if _, err := io.ReadFull(r, body); err != nil {
		return 0, nil
	}
	return head[3], body
}

func writePacket(w io.Writer, seq byte, body string) {
	_, _ = w.Write(append([]byte{byte(len(body)), 0, 0, seq}, body...)) // the next read notices a failure
}
