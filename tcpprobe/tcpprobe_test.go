package tcpprobe_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/tcpprobe"
)

func Example() {
	server := httptest.NewServer(http.NotFoundHandler())
	port := tcpprobe.New(server.Listener.Addr().String(), tcpprobe.Config{})

	fmt.Println("open:", port.Check(context.Background()) == nil)
	server.Close()
	fmt.Println("open:", port.Check(context.Background()) == nil)
	// Output:
	// open: true
	// open: false
}

func serve(t *testing.T, network, addr string, handle func(net.Conn)) net.Listener {
	l, err := net.Listen(network, addr)
	if err != nil && addr == "[::1]:0" && os.Getenv("HEALTH_NEED_PROGRAMS") == "" {
		t.Skip("this machine has no IPv6 loopback:", err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			handle(conn)
			_ = conn.Close()
		}
	}()
	return l
}

func TestFollowsTheListener(t *testing.T) {
	dir, err := os.MkdirTemp("", "probe") // short enough for a socket's path
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	for _, tc := range []struct{ network, listen, prefix string }{
		{"tcp4", "127.0.0.1:0", ""},
		{"tcp6", "[::1]:0", ""},
		{"unix", filepath.Join(dir, "a"), "unix:"},
		{"unix", filepath.Join(dir, "b"), "unix://"},
	} {
		t.Run(tc.network, func(t *testing.T) {
			l := serve(t, tc.network, tc.listen, func(net.Conn) {})
			healthtest.Conform(t, healthtest.Subject{
				Checker: tcpprobe.New(tc.prefix+l.Addr().String(), tcpprobe.Config{}),
				Break:   func() { _ = l.Close() },
			})
		})
	}
}

func TestClosesWithoutAResetThoughTheReplyIsLonger(t *testing.T) {
	ended := make(chan error, 1)
	l := serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
		_, _ = io.WriteString(conn, "220 ready, with more to say\r\n")
		_, err := conn.Read(make([]byte, 1))
		ended <- err
	})
	require.NoError(t, tcpprobe.New(l.Addr().String(), tcpprobe.Config{Expect: "220"}).Check(t.Context()))
	assert.Equal(t, io.EOF, <-ended)
}

func TestExchange(t *testing.T) {
	for reply, want := range map[string]string{
		"+PONG\r\n": "",
		"-ERR\n":    `the reply does not begin with "+PONG"`,
		"+PO":       "reply ended after 3 of 5 bytes",
	} {
		l := serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
			request := make([]byte, 6)
			_, _ = io.ReadFull(conn, request)
			assert.Equal(t, "PING\r\n", string(request))
			_, _ = io.WriteString(conn, reply)
		})
		err := tcpprobe.New(l.Addr().String(), tcpprobe.Config{Send: "PING\r\n", Expect: "+PONG"}).Check(t.Context())
		if want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestConformsWithAnInjectedDialer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reply atomic.Pointer[string]
		say := func(s string) func() { return func() { reply.Store(&s) } }
		say("hello")()
		dial := func(_ context.Context, network, address string) (net.Conn, error) {
			assert.Equal(t, "tcp db:5432", network+" "+address)
			client, server := net.Pipe()
			go func() { _, _ = io.WriteString(server, *reply.Load()) }()
			return client, nil
		}
		healthtest.Conform(t, healthtest.Subject{
			Checker: tcpprobe.New("db:5432", tcpprobe.Config{Dial: dial, Expect: "hello"}),
			Break:   say("no"), Stall: say("he"), Heal: say("hello"),
		})
	})
}

func TestMalformedAddressesAreInvalid(t *testing.T) {
	for _, addr := range []string{"", "db", "db:", "db:0", "db:65536", "db:-1", "::1:80", "http://db:80", " db:80", "unix:"} {
		assert.ErrorContains(t, tcpprobe.New(addr, tcpprobe.Config{}).Validate(), "tcpprobe: ", "%q", addr)
	}
	for _, addr := range []string{"db:80", ":80", "[fe80::1%lo]:80", "/run/app.sock", "unix:@abstract"} {
		assert.NoError(t, tcpprobe.New(addr, tcpprobe.Config{}).Validate())
	}
}

func TestASilentServerIsNamedThroughTheRegistry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dial := func(context.Context, string, string) (net.Conn, error) { conn, _ := net.Pipe(); return conn, nil }
		reg := healthtest.New(t, health.Check{Name: "db", Checker: tcpprobe.New("db:5432", tcpprobe.Config{Dial: dial, Expect: "hello"})})
		assert.ErrorIs(t, reg.Err(health.Readiness), health.ErrTimeout)
		assert.ErrorContains(t, reg.Err(health.Readiness), "connected to db:5432, then: timed out")
	})
}

func TestAMalformedAddressIsNotRepeated(t *testing.T) {
	for _, addr := range []string{"amqp://app:secret@mq", "app:secret@mq", "secret@mq:5672", "app:secret", "host=db password=secret"} {
		err := tcpprobe.New(addr, tcpprobe.Config{}).Validate()
		require.Error(t, err, addr)
		assert.NotContains(t, err.Error(), "secret")
	}
}
