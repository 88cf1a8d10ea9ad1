package httpprobe_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/httpprobe"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestTheApplicationKeepsItsConnection(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		var connections atomic.Int64
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/down" {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			_, _ = io.WriteString(w, strings.Repeat("up ", 10000))
		}))
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		}
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)
		client := &http.Client{Transport: roundTripper(server.Client().Transport.RoundTrip)}
		for _, path := range []string{"/", "/down", "/", "/down"} {
			err := httpprobe.New(server.URL+path, httpprobe.Config{Client: client, Expect: "up"}).Check(t.Context())
			assert.Equal(t, path == "/", err == nil, err)
		}
		assert.EqualValues(t, 1, connections.Load())
	}
}

func TestAClientWithoutATransportUsesTheDefaultOneAndItsProxy(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer proxy.Close()
	// The environment is read only once in a process, so this stands in for HTTP_PROXY.
	before := http.DefaultTransport
	defer func() { http.DefaultTransport = before }()
	http.DefaultTransport = &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }}
	assert.NoError(t, httpprobe.New("http://127.0.0.1:1", httpprobe.Config{Client: new(http.Client)}).Check(t.Context()))
	assert.Error(t, httpprobe.New("http://127.0.0.1:1", httpprobe.Config{}).Check(t.Context()))
}

func TestNoSecretIsRepeatedWhateverAnswers(t *testing.T) {
	for _, answer := range []string{
		"%s", "HTTP/1.1 %s", "HTTP/1.1 200 OK\r\n %s", "HTTP/1.1 200 OK\r\nA: b\r\n%s", "HTTP/1.1 200 OK\r\nContent-Length: %s",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n%s", "HTTP/1.1 404 %s",
	} {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		go func() {
			defer l.Close()
			if conn, err := l.Accept(); err == nil {
				defer conn.Close()
				request := make([]byte, 4096)
				n, _ := conn.Read(request)
				_, _ = fmt.Fprintf(conn, answer, request[:n])
			}
		}()
		err = httpprobe.New("http://app:secret@"+l.Addr().String()+"/hooks/secret?key=secret", httpprobe.Config{}).Check(t.Context())
		require.Error(t, err, answer)
		assert.NotContains(t, err.Error(), "secret", answer)
	}
	chatty := &http.Client{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		return nil, fmt.Errorf("giving up on %s", req.URL)
	})}
	err := httpprobe.New("http://app:secret@127.0.0.1/hooks/secret?key=secret", httpprobe.Config{Client: chatty}).Check(t.Context())
	assert.ErrorContains(t, err, "giving up")
	assert.NotContains(t, err.Error(), "secret")
	assert.NotContains(t, httpprobe.New("hooks.example/secret", httpprobe.Config{}).Validate().Error(), "secret")
}

func TestALimitIsNamed(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.Handle("/away", http.RedirectHandler("https://127.0.0.1:1/", http.StatusFound))
	mux.HandleFunc("/long", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat(" ", 70<<10)+"up")
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	for path, want := range map[string]string{"/loop": "after the 10 redirects", "/away": "another scheme, host or port", "/long": "in the 64 KiB that are read"} {
		assert.ErrorContains(t, httpprobe.New(server.URL+path, httpprobe.Config{Expect: "up"}).Check(t.Context()), want)
	}
}
