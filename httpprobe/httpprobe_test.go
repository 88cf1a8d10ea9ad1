package httpprobe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/httpprobe"
)

func Example() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()

	err := httpprobe.New(server.URL+"/readyz", httpprobe.Config{}).Check(context.Background())
	var status *httpprobe.StatusError
	if errors.As(err, &status) {
		fmt.Println(status.Code)
	}
	// Output: 404
}

func serve(t *testing.T, h http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

func TestStatusBodyAndRedirects(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("followed a redirect to another host") })
	server := serve(t, func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/near":
			http.Redirect(w, req, "/200", http.StatusFound)
		case "/far":
			http.Redirect(w, req, elsewhere.URL, http.StatusFound)
		case "/loop":
			http.Redirect(w, req, "/loop", http.StatusFound)
		case "/endless":
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		default:
			code, _ := strconv.Atoi(req.URL.Path[1:])
			w.WriteHeader(code)
			_, _ = io.WriteString(w, "all is well")
		}
	})
	for _, tc := range []struct {
		path      string
		cfg       httpprobe.Config
		failsWith int
	}{
		{"/204", httpprobe.Config{}, 0},
		{"/503", httpprobe.Config{}, 503},
		{"/401", httpprobe.Config{Statuses: []int{401}}, 0},
		{"/200", httpprobe.Config{Statuses: []int{401}}, 200},
		{"/200", httpprobe.Config{Expect: "well"}, 0},
		{"/200", httpprobe.Config{Expect: "ready"}, 200},
		{"/near", httpprobe.Config{Expect: "well"}, 0},
		{"/near", httpprobe.Config{Statuses: []int{302}}, 0},
		{"/far", httpprobe.Config{}, 302},
		{"/far", httpprobe.Config{Client: elsewhere.Client()}, 302},
		{"/loop", httpprobe.Config{}, 302},
		{"/endless", httpprobe.Config{}, 0},
		{"/endless", httpprobe.Config{Expect: "x"}, 200},
	} {
		err := httpprobe.New(server.URL+tc.path, tc.cfg).Check(t.Context())
		if tc.failsWith == 0 {
			assert.NoError(t, err, tc)
		} else if status := new(httpprobe.StatusError); assert.ErrorAs(t, err, &status, tc) {
			assert.Equal(t, tc.failsWith, status.Code, tc)
		}
	}
}

func TestHeadersAndCredentialsAreSentButNeverShown(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		user, password, _ := req.BasicAuth()
		assert.Equal(t, "secret-user secret-password secret-key app", strings.Join([]string{user, password, req.Header.Get("X-Key"), req.Host}, " "))
		http.Error(w, "secret-body", http.StatusTeapot)
	}))
	url := strings.Replace(server.URL, "//", "//secret-user:secret-password@", 1) + "/ping?token=secret"
	c := httpprobe.New(url, httpprobe.Config{Client: server.Client(), Header: http.Header{"x-key": {"secret-key"}, "Host": {"app"}}})
	assert.EqualError(t, c.Check(t.Context()), "GET "+server.URL+"/ping: status 418 I'm a teapot")
	server.Close()
	assert.NotContains(t, c.Check(t.Context()).Error(), "secret")
}

func TestAMalformedRedirectIsNotRepeated(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Location", "/%zz?"+req.URL.RawQuery)
		w.WriteHeader(http.StatusFound)
	})
	assert.EqualError(t, httpprobe.New(server.URL+"?secret", httpprobe.Config{}).Check(t.Context()),
		"GET "+server.URL+": failed to parse Location header")
}

func TestAnInjectedTransportThatOffersHTTP2SpeaksIt(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	transport := new(http.Transport)
	transport.CloseIdleConnections() // any use sets HTTP/2 up
	transport.TLSClientConfig.RootCAs = server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	assert.NoError(t, httpprobe.New(server.URL, httpprobe.Config{Client: &http.Client{Transport: transport}}).Check(t.Context()))
}

func TestMistakesAreInvalid(t *testing.T) {
	for _, url := range []string{"", "app:8080/ping", "/ping", "ftp://app", "http://", "http://app:0", "http://app:99999", "http://u:secret@app:x", "http://u:secret%@app"} {
		err := httpprobe.New(url, httpprobe.Config{}).Validate()
		require.ErrorContains(t, err, "httpprobe: the URL", url)
		assert.NotContains(t, err.Error(), "secret")
	}
	err := httpprobe.New("http://app", httpprobe.Config{
		Statuses: []int{20}, Expect: strings.Repeat("x", 1<<17), Header: http.Header{"Key": {"secret\n"}, "a b": nil},
	}).Validate()
	for _, want := range []string{"holds 20", "Expect is longer", `header "Key"`, `header "a b"`} {
		assert.ErrorContains(t, err, want)
	}
	assert.NotContains(t, err.Error(), "secret")
}

func TestNoProxyFromTheEnvironment(t *testing.T) {
	// Go never uses a proxy for 127.0.0.1 or localhost, but it does for this
	// spelling of the latter. Only the first use in a process reads the variable.
	if os.Getenv("HTTP_PROXY_TEST_URL") != "" {
		require.NoError(t, httpprobe.New(os.Getenv("HTTP_PROXY_TEST_URL"), httpprobe.Config{}).Check(t.Context()))
		return
	}
	proxy := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	server := serve(t, func(http.ResponseWriter, *http.Request) {})
	child := exec.Command(os.Args[0], "-test.run=^TestNoProxyFromTheEnvironment$")
	child.Env = append(os.Environ(), "HTTP_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy=",
		"HTTP_PROXY_TEST_URL="+strings.Replace(server.URL, "127.0.0.1", "LOCALHOST", 1))
	out, err := child.CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestConforms(t *testing.T) {
	var state atomic.Value
	set := func(s string) func() { return func() { state.Store(s) } }
	set("well")()
	server := serve(t, func(w http.ResponseWriter, req *http.Request) {
		switch state.Load() {
		case "broken":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "stalled": // after the headers
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}
	})
	healthtest.Conform(t, healthtest.Subject{
		Checker: httpprobe.New(server.URL, httpprobe.Config{}), Break: set("broken"), Stall: set("stalled"), Heal: set("well"),
	})
}

// synctest fails the test if the dial is left running.
func TestADialThatHangsEndsWithTheAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		err := httpprobe.New("http://app", httpprobe.Config{Client: &http.Client{Transport: hang}}).Check(t.Context())
		assert.ErrorIs(t, err, health.ErrTimeout)
	})
}
