package httpprobe_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/httpprobe"
)

func TestAFailureNamesTheAddressThatAnswered(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	addr := server.Listener.Addr().String()
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	}}
	err := httpprobe.New("http://localhost/readyz", httpprobe.Config{Client: client}).Check(t.Context())
	assert.ErrorContains(t, err, "404 Not Found (at "+addr+")")
}
