package drain

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"
)

// This file keeps the list of open connections.

// A Client is one open connection.
type Client struct {
	d        *Drainer
	accepted time.Time

	// turn is a random number from 0 to 1. It places the client within an order that is spread over time.
	turn float64

	// told is what has been done to send it away. The lock of the drainer's list protects it.
	told urgency

	// sendAway is for a protocol other than HTTP.
	sendAway func(failing bool)

	// These are for HTTP.
	addr      string
	server    *http.Server   // It is nil if the server has ConnState instead of Attach.
	state     http.ConnState // The lock of the drainer's list protects it.
	sendsBody atomic.Bool    // It has sent a body over HTTP/2 while clients were being moved.
	toldAt    atomic.Pointer[time.Time]
}

// Track tells the drainer of a new connection that speaks a protocol other than HTTP. For gRPC,
// use package grpchealth instead.
//
// The drainer calls sendAway, on a goroutine of its own, when the client should reconnect. That
// must cost no request, unless failing says that requests fail here anyway. A call without failing
// may be followed by one with it. Call [Client.Gone] when the connection has closed.
func (d *Drainer) Track(sendAway func(failing bool)) *Client {
	c := d.newClient()
	c.sendAway = sendAway
	d.clients.mu.Lock()
	defer d.clients.mu.Unlock()
	d.clients.others[c] = struct{}{}
	return c
}

// Gone says that the connection has closed.
func (c *Client) Gone() {
	c.d.clients.mu.Lock()
	defer c.d.clients.mu.Unlock()
	delete(c.d.clients.others, c)
}

// WillBeMoved reports whether the replica is leaving on purpose, in a drain or for maintenance,
// and will serve this client until it has sent it to another replica.
func (c *Client) WillBeMoved() bool {
	if c.d.HasBegun() {
		return true
	}
	current := c.d.mover.order.Load()
	isLeftAlone := current != nil && current.spread == 0 && !c.accepted.Before(current.acceptedBefore)
	return c.d.reg.IsInMaintenance() && c.d.mover.wasReady.Load() && !isLeftAlone
}

// FailsHere reports whether the client is to go at this moment because requests fail here.
func (c *Client) FailsHere() bool {
	return c.d.mover.order.Load().of(c, time.Now()) == byForce
}

func (d *Drainer) newClient() *Client {
	d.mover.noteClient()
	return &Client{d: d, accepted: time.Now(), turn: rand.Float64()}
}

// A clientList holds the open connections. It is safe for concurrent use.
type clientList struct {
	mu     sync.Mutex
	web    map[net.Conn]*Client
	byAddr map[string]*Client // These are of the servers that have ConnState instead of Attach.
	others map[*Client]struct{}

	// refusing holds the servers whose new connections are closed as they come. Nil stands
	// for those that have ConnState instead of Attach.
	refusing map[*http.Server]bool
}

func newClientList() *clientList {
	return &clientList{
		web:      map[net.Conn]*Client{},
		byAddr:   map[string]*Client{},
		others:   map[*Client]struct{}{},
		refusing: map[*http.Server]bool{},
	}
}

type clientKey struct{}

// accept notes a new HTTP connection. server is nil if it has ConnState instead of Attach.
func (d *Drainer) accept(server *http.Server, conn net.Conn) *Client {
	c := d.newClient()
	c.server = server
	if !isComparable(conn) {
		return c // It could not be told from the others, so it is left to the server.
	}
	l := d.clients
	l.mu.Lock()
	defer l.mu.Unlock()
	l.web[conn] = c
	if l.refusing[server] {
		hangUp(conn)
	}
	return c
}

// noteAddr lets the requests of a connection find it by their address. It must not be called
// for a new connection: RemoteAddr may wait for the client, and would hold up the next one.
func (l *clientList) noteAddr(conn net.Conn) {
	if !isComparable(conn) {
		return
	}
	l.mu.Lock()
	c := l.web[conn]
	isKnown := c == nil || c.addr != ""
	l.mu.Unlock()
	if isKnown {
		return
	}
	addr := conn.RemoteAddr().String()
	l.mu.Lock()
	defer l.mu.Unlock()
	c.addr = addr
	l.byAddr[addr] = c
}

// noteState follows an HTTP connection that accept has been told of.
func (l *clientList) noteState(conn net.Conn, state http.ConnState) {
	if !isComparable(conn) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.web[conn]
	if c == nil {
		return
	}
	c.state = state
	if state != http.StateClosed && state != http.StateHijacked {
		return
	}
	delete(l.web, conn)
	if c.server == nil && l.byAddr[c.addr] == c {
		delete(l.byAddr, c.addr)
	}
}

// isComparable reports whether a connection can be a map's key. Nearly all are pointers.
func isComparable(conn net.Conn) bool {
	value := reflect.ValueOf(conn)
	return value.Kind() == reflect.Pointer || value.Comparable()
}

// of returns the connection that a request has come over, or nil.
func (l *clientList) of(req *http.Request) *Client {
	if c, attached := req.Context().Value(clientKey{}).(*Client); attached {
		return c
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byAddr[req.RemoteAddr]
}

func withClient(ctx context.Context, c *Client) context.Context {
	return context.WithValue(ctx, clientKey{}, c)
}

// refuseUnused closes a server's connections that have not carried a request, such as the spare
// ones in a client's pool, and those that come until it is called with false. A server that is
// shutting down would leave them open until they are 5s old, but drop any request on them.
func (l *clientList) refuseUnused(server *http.Server, refuse bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusing[server] = refuse
	if !refuse {
		return
	}
	for conn, c := range l.web {
		if c.server == server && c.state == http.StateNew {
			hangUp(conn)
		}
	}
}

func hangUp(conn net.Conn) {
	go conn.Close() //nolint:errcheck // TLS may block on its goodbye, and nothing is lost if that fails.
}
