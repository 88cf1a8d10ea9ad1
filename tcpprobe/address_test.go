package tcpprobe_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/tcpprobe"
)

func TestAFailureNamesTheAddressThatAnswered(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	addr := server.Listener.Addr().String()
	_, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	err = tcpprobe.New("localhost:"+port, tcpprobe.Config{Send: "PING\r\n", Expect: "+PONG"}).Check(t.Context())
	assert.ErrorContains(t, err, "(at "+addr+")")
}
