package drain_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/drain"
)

func TestASpareConnectionIsClosedAndABusyOneIsNot(t *testing.T) {
	for _, tc := range []struct {
		major int
		tls   bool
	}{{1, false}, {1, true}, {2, false}, {2, true}} {
		t.Run(fmt.Sprintf("HTTP%d,TLS=%v", tc.major, tc.tls), func(t *testing.T) {
			d, _ := newDrainer(t, drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond, Timeout: time.Minute})
			spareClosed, release := context.WithCancel(t.Context())
			defer release()
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				assert.NoError(t, http.NewResponseController(w).Flush())
				<-spareClosed.Done()
				_, _ = io.WriteString(w, "whole")
			}))
			t.Cleanup(server.Close)
			protocols := new(http.Protocols)
			protocols.SetHTTP1(tc.major == 1)
			protocols.SetHTTP2(tc.major == 2)
			protocols.SetUnencryptedHTTP2(tc.major == 2)
			server.Config.Handler, server.Config.ConnState = d.Wrap(server.Config.Handler), d.ConnState
			server.Config.Protocols, server.EnableHTTP2 = protocols, tc.major == 2
			if tc.tls {
				server.StartTLS()
			} else {
				server.Start()
			}
			transport := server.Client().Transport.(*http.Transport)
			transport.Protocols = protocols

			// Connections are accepted in order, so the response shows that the server has this one.
			spare, err := net.Dial("tcp", server.Listener.Addr().String())
			require.NoError(t, err)
			defer spare.Close()
			if tc.tls {
				secure := tls.Client(spare, &tls.Config{RootCAs: transport.TLSClientConfig.RootCAs, ServerName: "127.0.0.1"})
				require.NoError(t, secure.Handshake())
				spare = secure
			}
			resp, err := server.Client().Get(server.URL)
			require.NoError(t, err)
			defer resp.Body.Close()
			require.Equal(t, tc.major, resp.ProtoMajor)

			// The server itself is held back, since it too would close the spare in the end.
			require.NoError(t, d.Shutdown(drain.ServerFunc(func(ctx context.Context) error {
				assert.NoError(t, spare.SetReadDeadline(time.Now().Add(30*time.Second)))
				_, err := spare.Read(make([]byte, 1))
				// The close is a reset if the server has not yet read the end of the handshake.
				assert.True(t, errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET), "the spare is not closed: %v", err)
				release()
				return server.Config.Shutdown(ctx)
			})))
			body, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			assert.Equal(t, "whole", string(body))
		})
	}
}

// An oddListener hands out connections that cannot be a map's key, or holds one back
// until it is closed.
type oddListener struct {
	net.Listener
	wrap func(net.Conn) net.Conn
}

func (l oddListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.wrap(conn), nil
}

func TestAConnectionThatCannotBeComparedIsServed(t *testing.T) {
	type withFunc struct {
		net.Conn
		_ func()
	}
	d, _ := newDrainer(t, drain.Config{})
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Listener = oddListener{server.Listener, func(c net.Conn) net.Conn { return withFunc{Conn: c} }}
	d.Attach(server.Config)
	go func() { _ = server.Config.Serve(server.Listener) }() // httptest would panic itself
	defer server.Config.Close()
	resp, err := http.Get("http://" + server.Listener.Addr().String())
	require.NoError(t, err)
	assert.NoError(t, resp.Body.Close())
}

func TestAConnectionThatIsAcceptedLastIsClosedToo(t *testing.T) {
	d, _ := newDrainer(t, drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond, Timeout: 4 * time.Second})
	accepted, stopping := make(chan struct{}), make(chan struct{})
	server := httptest.NewUnstartedServer(nil)
	server.Listener = oddListener{server.Listener, func(c net.Conn) net.Conn { close(accepted); <-stopping; return c }}
	d.Attach(server.Config)
	server.Config.RegisterOnShutdown(func() { close(stopping) })
	server.Start()
	defer server.Close()
	spare, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer spare.Close()
	<-accepted
	assert.NoError(t, d.Shutdown(server.Config), "the server alone would wait for 5s")
}
