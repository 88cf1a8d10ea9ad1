package healthtest

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/health/health"
	"github.com/health/health/service"
	"github.com/health/health/witness"
)

// A Replica is a service that runs in a test.
type Replica struct {
	*service.Service
	host string
	net  *network
	stop func() error
}

// Fleet runs n replicas of a service, which are one another's peers, without sockets. Call it
// inside [synctest.Test]. build makes replica i from cfg, which it may add to, and returns its
// HTTP handler. Fleet returns when all have their first results, and drains them when the test ends.
func Fleet(t testing.TB, n int, build func(i int, cfg service.Config) (*service.Service, http.Handler)) []*Replica {
	t.Helper()
	nw := new(network)
	nw.client.Transport = &http.Transport{DialContext: nw.dial, DisableKeepAlives: true}
	replicas, urls := make([]*Replica, n), make([]string, n)
	for i := range n {
		urls[i] = fmt.Sprintf("http://replica-%d/witness", i)
		nw.listen(fmt.Sprintf("replica-%d:80", i)) // so that the first to start wait for the others
	}
	all, stopAll := context.WithCancel(context.Background())
	for i := range n {
		r := &Replica{host: fmt.Sprint("replica-", i), net: nw}
		cfg := service.Config{
			Health: health.Config{Env: map[string]string{}, Logger: slog.New(slog.NewTextHandler(output{t}, nil)).With("replica", i)},
			Listen: func(addr string) (net.Listener, error) { return nw.listen(r.at(addr)), nil },
		}
		if n > 1 {
			cfg.Witness = witness.Config{Peers: witness.Static(urls...), Client: &nw.client}
		}
		var handler http.Handler
		r.Service, handler = build(i, cfg)
		ctx, cancel := context.WithCancel(all)
		result := make(chan error, 1)
		go func() { result <- r.Run(ctx, &http.Server{Addr: ":80", Handler: handler}) }()
		r.stop = func() error {
			cancel()
			err := <-result
			result <- err
			return err
		}
		t.Cleanup(func() { stopAll(); _ = r.stop() })
		if synctest.Wait(); len(result) > 0 {
			t.Fatalf("healthtest: replica %d: %v", i, r.stop())
		}
		replicas[i] = r
	}
	t.Cleanup(stopAll)
	return replicas
}

// Stop drains the replica, and returns what its Run has.
func (r *Replica) Stop() error { return r.stop() }

// Get sends the replica a request. Without an answer, the status is 0 and the body says why.
func (r *Replica) Get(path string) (status int, body string) {
	resp, err := r.net.client.Get("http://" + r.host + path)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body) // as much as came
	return resp.StatusCode, string(text)
}

// Dial connects to the replica's server that has addr's port. Its HTTP server has port 80.
func (r *Replica) Dial(ctx context.Context, addr string) (net.Conn, error) {
	return r.net.dial(ctx, "tcp", r.at(addr))
}

func (r *Replica) at(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return net.JoinHostPort(r.host, port)
}

// A network is one in memory.
type network struct {
	client    http.Client
	listeners sync.Map // by address
}

func (n *network) listen(addr string) net.Listener {
	l := &listener{addr: addr, conns: make(chan net.Conn)}
	l.open, l.close = context.WithCancel(context.Background())
	found, _ := n.listeners.LoadOrStore(addr, l)
	return found.(*listener)
}

func (n *network) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	if found, ok := n.listeners.Load(addr); ok {
		l := found.(*listener)
		client, server := net.Pipe()
		select {
		case l.conns <- server:
			return client, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.open.Done():
		}
	}
	return nil, fmt.Errorf("dial %s: connection refused", addr)
}

// A listener is its own address.
type listener struct {
	addr  string
	conns chan net.Conn
	open  context.Context
	close func()
}

func (l *listener) Close() error    { l.close(); return nil }
func (l *listener) Addr() net.Addr  { return l }
func (l *listener) Network() string { return "memory" }
func (l *listener) String() string  { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}
