//go:build unix

package tcpprobe_test

import (
	"context"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/tcpprobe"
)

// A socket enters TIME_WAIT only after it has sent a FIN, which the server would
// read as the end of the stream.
func TestTheDialersLingerDecidesHowTheConnectionEnds(t *testing.T) {
	for linger, want := range map[int]error{0: syscall.ECONNRESET, -1: io.EOF} {
		for _, expect := range []string{"", "220"} {
			greeted, ended := make(chan struct{}), make(chan error, 1)
			l := serve(t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
				_, _ = io.WriteString(conn, "220 ready, with more to say\r\n")
				close(greeted)
				_, err := conn.Read(make([]byte, 1))
				ended <- err
			})
			dial := func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				if err != nil {
					return nil, err
				}
				<-greeted
				return conn, conn.(*net.TCPConn).SetLinger(linger)
			}
			require.NoError(t, tcpprobe.New(l.Addr().String(), tcpprobe.Config{Dial: dial, Expect: expect}).Check(t.Context()))
			assert.ErrorIs(t, <-ended, want, "linger %d, Expect %q", linger, expect)
		}
	}
}
