package lab_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

func TestProxyFaults(t *testing.T) {
	echo, err := lab.Listen()
	require.NoError(t, err)
	defer echo.Close()
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() { _, _ = io.Copy(conn, conn); _ = conn.Close() }()
		}
	}()
	p, err := lab.NewProxy(echo.Addr().String())
	require.NoError(t, err)
	defer p.Close()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", p.Addr())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	ping := func(conn net.Conn, limit time.Duration) error {
		_ = conn.SetDeadline(time.Now().Add(limit))
		_, _ = conn.Write([]byte{1})
		_, err := conn.Read(make([]byte, 1))
		return err
	}

	conn := dial()
	require.NoError(t, ping(conn, lab.Patience))
	p.Blackhole()
	assert.ErrorIs(t, ping(conn, 50*time.Millisecond), os.ErrDeadlineExceeded)
	require.NoError(t, p.Heal())
	assert.NoError(t, ping(conn, lab.Patience))

	conn = dial()
	require.NoError(t, ping(conn, lab.Patience))
	p.Sever()
	assert.ErrorIs(t, ping(conn, 50*time.Millisecond), os.ErrDeadlineExceeded)
	assert.NoError(t, ping(dial(), lab.Patience))

	p.Refuse()
	_, err = net.Dial("tcp", p.Addr())
	assert.Error(t, err)
	assert.NotErrorIs(t, ping(conn, lab.Patience), os.ErrDeadlineExceeded)
	require.NoError(t, p.Heal())
	assert.NoError(t, ping(dial(), lab.Patience))
}
