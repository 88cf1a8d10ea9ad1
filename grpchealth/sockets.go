package grpchealth

import (
	"net"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// This file finds the socket of a connection. The credentials and the listener see sockets, but
// no calls. A stats handler sees calls, but of the socket only its addresses. So a socket is
// handed over under the pointer that is its remote address, which no other socket has.

// handoverLimit is how long a socket waits to be taken. It is gRPC's default limit for a
// handshake. A socket whose handshake fails is never taken.
const handoverLimit = 2 * time.Minute

// A socket is what can be reached of one connection. The zero value is one that is out of reach.
type socket struct {
	raw     net.Conn
	movable *movableConn // It is nil if the server has credentials that we have not wrapped.
}

// sockets holds those of one server's connections that are in their handshake.
type sockets struct {
	areMovable atomic.Bool // The server has been seen to use our credentials.

	mu      sync.Mutex
	waiting map[net.Addr]waitingSocket
}

type waitingSocket struct {
	socket
	expiry *time.Timer
}

func newSockets() *sockets { return &sockets{waiting: map[net.Addr]waitingSocket{}} }

func (s *sockets) put(remote net.Addr, sock socket) {
	if !isPointer(remote) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[remote] = waitingSocket{sock, time.AfterFunc(handoverLimit, func() { s.take(remote) })}
}

func (s *sockets) take(remote net.Addr) socket {
	if !isPointer(remote) {
		return socket{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found, ok := s.waiting[remote]
	if ok {
		found.expiry.Stop()
		delete(s.waiting, remote)
	}
	return found.socket
}

func isPointer(addr net.Addr) bool { return reflect.ValueOf(addr).Kind() == reflect.Pointer }

// distinct returns the same address as a pointer of its own. It keeps the type where it can.
func distinct(addr net.Addr) net.Addr {
	value := reflect.ValueOf(addr)
	if value.Kind() != reflect.Pointer || value.IsNil() || value.Elem().Type().Size() == 0 {
		return &boxedAddr{addr}
	}
	own := reflect.New(value.Type().Elem())
	own.Elem().Set(value.Elem())
	return own.Interface().(net.Addr)
}

// A boxedAddr makes a pointer of an address that is none, as those of in-memory connections are.
type boxedAddr struct{ net.Addr }

// A notingListener hands over the sockets of a server whose credentials may not be ours.
type notingListener struct {
	net.Listener
	sockets *sockets
}

func (l notingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil || l.sockets.areMovable.Load() {
		return conn, err
	}
	switch conn.(type) {
	case *net.TCPConn, *net.UnixConn:
		// gRPC and credentials look for these very types, to set and read the socket's options.
		l.sockets.put(conn.RemoteAddr(), socket{raw: conn})
		return conn, nil
	}
	// Another type's RemoteAddr may wait for the client, and would hold up the next one.
	return &notedConn{conn, sync.OnceValue(func() net.Addr {
		remote := distinct(conn.RemoteAddr())
		l.sockets.put(remote, socket{raw: conn})
		return remote
	})}, nil
}

// A notedConn is handed over when it is first asked for its remote address.
type notedConn struct {
	net.Conn
	remote func() net.Addr
}

func (c *notedConn) RemoteAddr() net.Addr { return c.remote() }
