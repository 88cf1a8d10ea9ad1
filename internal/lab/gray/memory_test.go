package gray_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"

	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health/internal/lab/gray"
)

// memory is a world without sockets or processes, in which time can be fake.
type memory struct {
	logger *slog.Logger

	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
	lastPort  int
}

func (m *memory) newAddr() net.Addr {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastPort++
	return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1 + m.lastPort%65535}
}

func (m *memory) Listen() (net.Listener, error) {
	l := memoryListener{Listener: bufconn.Listen(4096), world: m, addr: m.newAddr()}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listeners[l.addr.String()] = l.Listener
	return l, nil
}

func (m *memory) Dial(ctx context.Context, addr string) (net.Conn, error) {
	m.mu.Lock()
	listener := m.listeners[addr]
	m.mu.Unlock()
	if listener == nil {
		return nil, errors.New("nobody listens at " + addr)
	}
	return listener.DialContext(ctx)
}

func (m *memory) Start(spec gray.Spec, column gray.Column, listeners []net.Listener) (gray.Process, error) {
	ctx, terminate := context.WithCancel(context.Background())
	p := goroutine{terminate: terminate, faults: make(chan gray.Fault), ended: make(chan error, 1)}
	replica := gray.Replica{
		Spec: spec, Column: column, Listeners: listeners, Dial: m.Dial, Faults: p.faults,
		Logger: m.logger.With("replica", spec.Name),
	}
	go func() { p.ended <- replica.Run(ctx) }()
	return p, nil
}

// A memoryListener gives each connection addresses of its own, as TCP would.
type memoryListener struct {
	*bufconn.Listener
	world *memory
	addr  net.Addr
}

func (l memoryListener) Addr() net.Addr { return l.addr }

func (l memoryListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, net.ErrClosed
	}
	return &memoryConn{Conn: conn, local: l.addr, remote: l.world.newAddr()}, nil
}

type memoryConn struct {
	net.Conn
	local, remote net.Addr
}

func (c *memoryConn) LocalAddr() net.Addr  { return c.local }
func (c *memoryConn) RemoteAddr() net.Addr { return c.remote }

// A goroutine stands for a process. It cannot be killed, only asked to stop.
type goroutine struct {
	terminate func()
	faults    chan gray.Fault
	ended     chan error
}

func (g goroutine) SetFault(fault gray.Fault) { g.faults <- fault }
func (g goroutine) Terminate()                { g.terminate() }
func (g goroutine) Kill()                     { g.terminate() }

func (g goroutine) Wait() error {
	defer close(g.faults)
	return <-g.ended
}
