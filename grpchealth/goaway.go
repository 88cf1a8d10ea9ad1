package grpchealth

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"

	"google.golang.org/grpc/credentials"
)

// This file sends one connection away, for which gRPC has no call. It writes an HTTP/2 GOAWAY
// between two of the server's frames. That must happen above TLS, so the credentials are wrapped.

// These are from RFC 9113.
const (
	frameHeaderSize = 9

	frameHeaders      = 0x1
	frameGoAway       = 0x7
	frameContinuation = 0x9

	flagEndHeaders = 0x4
)

// goAwayFrame tells a client to start no more calls here. It refuses none, not even those that
// are on their way. The client closes the connection when its last call has ended.
const goAwayFrame = "\x00\x00\x08" + // The payload has eight bytes.
	"\x07\x00" + // The type is GOAWAY, with no flags.
	"\x00\x00\x00\x00" + // It concerns the whole connection.
	"\x7f\xff\xff\xff" + // Every stream, up to the highest possible, will be served.
	"\x00\x00\x00\x00" // There is no error.

// movableCreds are a server's credentials whose connections can be sent away.
type movableCreds struct {
	inner   credentials.TransportCredentials // It is nil for plain text.
	sockets *sockets
}

func (c movableCreds) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	c.sockets.areMovable.Store(true)
	if noted, isNoted := raw.(*notedConn); isNoted {
		raw = noted.Conn
	}
	conn := raw
	var auth credentials.AuthInfo
	if c.inner != nil {
		var err error
		conn, auth, err = c.inner.ServerHandshake(raw)
		if err != nil {
			return nil, nil, err // gRPC compares it with io.EOF and others, so it is not wrapped.
		}
	}
	movable := &movableConn{Conn: conn, raw: raw, remote: distinct(conn.RemoteAddr())}
	c.sockets.put(movable.remote, socket{raw: raw, movable: movable})
	return movable, auth, nil
}

func (movableCreds) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.New("grpchealth: these credentials are a server's")
}

func (c movableCreds) Info() credentials.ProtocolInfo {
	if c.inner == nil {
		return credentials.ProtocolInfo{SecurityProtocol: "insecure"}
	}
	return c.inner.Info()
}

func (c movableCreds) Clone() credentials.TransportCredentials {
	if c.inner != nil {
		c.inner = c.inner.Clone()
	}
	return c
}

// OverrideServerName does nothing, since it concerns only clients.
func (movableCreds) OverrideServerName(string) error { return nil }

// A movableConn follows the frames that the server writes, so that it can put one between them.
type movableConn struct {
	net.Conn
	raw    net.Conn // This is the connection below the credentials.
	remote net.Addr

	mu     sync.Mutex // It is held during each write.
	frames frameCursor
	isDue  bool // A GOAWAY waits for the next gap.
}

func (c *movableConn) RemoteAddr() net.Addr { return c.remote }

// SyscallConn lets channelz read the socket's options.
func (c *movableConn) SyscallConn() (syscall.RawConn, error) {
	if conn, ok := c.Conn.(syscall.Conn); ok {
		return conn.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

func (c *movableConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	written := 0
	for c.isDue && written < len(p) {
		rest := p[written:]
		n, err := c.Conn.Write(rest[:c.frames.step(rest)])
		written += n
		if err != nil {
			return written, err
		}
		if err := c.writeIfDueLocked(); err != nil {
			return written, err
		}
	}
	if written == len(p) {
		return written, nil
	}
	for rest := p[written:]; len(rest) > 0; {
		rest = rest[c.frames.step(rest):]
	}
	n, err := c.Conn.Write(p[written:])
	return written + n, err
}

// goAway tells the client to reconnect, ahead of any frame that the server has not begun.
// It blocks while the client reads nothing.
func (c *movableConn) goAway() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isDue = true
	if err := c.writeIfDueLocked(); err != nil {
		_ = c.raw.Close() // Half a frame may have gone, so nothing can follow it.
	}
}

func (c *movableConn) writeIfDueLocked() error {
	if !c.isDue || !c.frames.isAtGap() {
		return nil
	}
	c.isDue = false
	// The server's own GOAWAY may have named a lower stream, which ours must not raise.
	if c.frames.sawGoAway {
		return nil
	}
	c.frames.sawGoAway = true
	_, err := c.Conn.Write([]byte(goAwayFrame))
	return err
}

// A frameCursor is a place in a stream of HTTP/2 frames.
type frameCursor struct {
	header      [frameHeaderSize]byte
	headerSeen  int  // This many bytes of an unfinished header have passed.
	payloadLeft int  // This many bytes of the present frame are still to come.
	inHeaders   bool // A block of headers is unfinished. No other frame may interrupt it.
	sawGoAway   bool
}

// step moves over the start of p, as far as the end of a frame's header or payload.
// It returns the number of bytes that it has passed.
func (f *frameCursor) step(p []byte) int {
	if f.payloadLeft > 0 {
		n := min(f.payloadLeft, len(p))
		f.payloadLeft -= n
		return n
	}
	n := copy(f.header[f.headerSeen:], p)
	f.headerSeen += n
	if f.headerSeen < frameHeaderSize {
		return n
	}
	f.headerSeen = 0
	f.payloadLeft = int(f.header[0])<<16 | int(f.header[1])<<8 | int(f.header[2])
	switch kind, flags := f.header[3], f.header[4]; kind {
	case frameHeaders, frameContinuation:
		f.inHeaders = flags&flagEndHeaders == 0
	case frameGoAway:
		f.sawGoAway = true
	}
	return n
}

// isAtGap reports whether another frame may be put here.
func (f *frameCursor) isAtGap() bool {
	return f.headerSeen == 0 && f.payloadLeft == 0 && !f.inHeaders
}
