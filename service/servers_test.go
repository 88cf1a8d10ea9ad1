package service_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/service"
)

// A running service is one on real sockets.
type running struct {
	*service.Service
	log   *logBook
	ports map[string]net.Listener // The keys are the addresses that the service asks for.
}

// onSockets returns a service for which each of the names is a port on loopback.
func onSockets(t *testing.T, cfg service.Config, names ...string) *running {
	r := &running{log: new(logBook), ports: map[string]net.Listener{}}
	for _, name := range names {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = l.Close() })
		r.ports[name] = l
	}
	cfg.Health.Logger = slog.New(slog.NewTextHandler(r.log, nil))
	cfg.Drain = drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond}
	cfg.Listen = func(addr string) (net.Listener, error) {
		if l := r.ports[addr]; l != nil {
			return l, nil
		}
		return nil, fmt.Errorf("the test has no port %q", addr)
	}
	r.Service = service.New(cfg)
	return r
}

func (r *running) addr(name string) string { return r.ports[name].Addr().String() }

// start runs the service until the test ends.
func (r *running) start(t *testing.T, server *http.Server) {
	ended := make(chan error, 1)
	go func() { ended <- r.Run(t.Context(), server) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	require.NoError(t, r.Registry().WaitReady(t.Context()))
}

// fetch returns the protocol, the status and the body, or else "no answer".
func fetch(transport *http.Transport, req *http.Request) string {
	defer transport.CloseIdleConnections()
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return "no answer"
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // A body that is cut short shows in the result.
	return fmt.Sprint(resp.Proto, " ", resp.StatusCode, " ", string(body))
}

func request(method, url string, header ...string) *http.Request {
	req, _ := http.NewRequest(method, url, nil) // The tests' URLs are well formed.
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

func get(url string, header ...string) string {
	return fetch(new(http.Transport), request(http.MethodGet, url, header...))
}

// untilClosed sends raw text, and returns the first line of what comes before the server hangs up.
func untilClosed(addr, text string) string {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, text) // The answer shows a failure.
	_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
	answer, err := io.ReadAll(conn)
	line, _, _ := strings.Cut(string(answer), "\r\n")
	return fmt.Sprint(line, " ", err)
}

type testKey struct{}

// A fieldCase sets one field of a server, and asks something whose answer depends on it.
type fieldCase struct {
	set func(*http.Server)
	ask func(addr string) string
}

func fieldCases(t *testing.T) map[string][]fieldCase {
	model := httptest.NewTLSServer(nil)
	t.Cleanup(model.Close)
	certificates := model.TLS.Certificates
	secure := func(own ...tls.Certificate) func(string) string {
		return func(addr string) string {
			roots := model.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
			transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: own}}
			return fetch(transport, request(http.MethodGet, "https://"+addr))
		}
	}
	plain := func(addr string) string { return get("http://" + addr) }
	raw := func(text string) func(string) string {
		return func(addr string) string { return untilClosed(addr, text) }
	}
	withTLS := func(s *http.Server) { s.TLSConfig = &tls.Config{Certificates: certificates} }
	mutual := func(s *http.Server) {
		s.TLSConfig = &tls.Config{Certificates: certificates, ClientAuth: tls.RequireAnyClientCert}
	}
	onlyH2C := new(http.Protocols)
	onlyH2C.SetUnencryptedHTTP2(true)
	var states atomic.Int32
	errorLog := new(logBook)

	return map[string][]fieldCase{
		"Handler": {{func(s *http.Server) { s.Handler = nil }, plain}},
		"DisableGeneralOptionsHandler": {{
			func(s *http.Server) { s.DisableGeneralOptionsHandler, s.Handler = true, http.NotFoundHandler() },
			raw("OPTIONS * HTTP/1.0\r\n\r\n"),
		}},
		"TLSConfig": {{withTLS, secure()}, {mutual, secure()}, {mutual, secure(certificates...)}, {mutual, plain}, {
			func(s *http.Server) {
				s.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &certificates[0], nil }}
			}, secure(),
		}},
		"TLSNextProto": {{func(s *http.Server) {
			withTLS(s)
			s.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){}
		}, secure()}},
		"ReadTimeout":       {{func(s *http.Server) { s.ReadTimeout = 50 * time.Millisecond }, raw("")}},
		"ReadHeaderTimeout": {{func(s *http.Server) { s.ReadHeaderTimeout = 50 * time.Millisecond }, raw("")}},
		"WriteTimeout":      {{func(s *http.Server) { s.WriteTimeout = time.Nanosecond }, plain}},
		"IdleTimeout":       {{func(s *http.Server) { s.IdleTimeout = 50 * time.Millisecond }, raw("GET / HTTP/1.1\r\nHost: x\r\n\r\n")}},
		"MaxHeaderBytes": {{func(s *http.Server) { s.MaxHeaderBytes = 1 }, func(addr string) string {
			return get("http://"+addr, "Cookie", strings.Repeat("x", 8<<10))
		}}},
		"ConnState": {{
			func(s *http.Server) { s.ConnState = func(net.Conn, http.ConnState) { states.Add(1) } },
			func(addr string) string {
				before := states.Load()
				return fmt.Sprint(plain(addr), states.Load() >= before+2)
			},
		}},
		"ErrorLog": {{
			func(s *http.Server) {
				s.ErrorLog = log.New(errorLog, "", 0)
				s.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("oops") })
			},
			func(addr string) string {
				before := errorLog.String()
				return fmt.Sprint(plain(addr), strings.Contains(errorLog.String()[len(before):], "oops"))
			},
		}},
		"BaseContext": {{func(s *http.Server) {
			s.BaseContext = func(net.Listener) context.Context { return context.WithValue(t.Context(), testKey{}, "base") }
		}, plain}},
		"ConnContext": {{func(s *http.Server) {
			s.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
				return context.WithValue(ctx, testKey{}, "conn")
			}
		}, plain}},
		"HTTP2": {{func(s *http.Server) {
			withTLS(s)
			s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1}
		}, secure()}},
		"Protocols": {{func(s *http.Server) { s.Protocols = onlyH2C }, func(addr string) string {
			return fetch(&http.Transport{Protocols: onlyH2C}, request(http.MethodGet, "http://"+addr))
		}}},
	}
}

func TestEveryFieldOfAServerWorksAsWithoutUs(t *testing.T) {
	cases := fieldCases(t)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[http.Server]()) {
		if field.IsExported() && field.Name != "Addr" && cases[field.Name] == nil {
			t.Logf("this version of Go has the field %s, which no case sets", field.Name)
		}
	}
	for field, fieldCases := range cases {
		for _, tc := range fieldCases {
			t.Run(field, func(t *testing.T) {
				newServer := func(addr string) *http.Server {
					server := &http.Server{Addr: addr, ErrorLog: log.New(io.Discard, "", 0)}
					server.Handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
						fmt.Fprint(w, req.TLS != nil, req.Context().Value(testKey{}))
					})
					tc.set(server)
					return server
				}
				r := onSockets(t, service.Config{}, "bare", "run", "serve")
				r.Serve("", newServer("serve"))
				r.start(t, newServer("run"))

				bare := newServer("")
				defer bare.Close()
				go func() {
					if bare.TLSConfig != nil {
						_ = bare.ServeTLS(r.ports["bare"], "", "")
					} else {
						_ = bare.Serve(r.ports["bare"])
					}
				}()
				want := tc.ask(r.addr("bare"))
				assert.Equal(t, want, tc.ask(r.addr("run")), "the server of Run")
				assert.Equal(t, want, tc.ask(r.addr("serve")), "a server of Serve")
			})
		}
	}
}

// configuredForHTTP2 returns a server as golang.org/x/net/http2.ConfigureServer leaves it.
func configuredForHTTP2() *http.Server {
	return &http.Server{
		TLSConfig:    &tls.Config{NextProtos: []string{"h2", "http/1.1"}, PreferServerCipherSuites: true},
		TLSNextProto: map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(*http.Server, *tls.Conn, http.Handler) {}},
	}
}

func TestAServerThatCannotBeServedAsItIsSetUpIsRefused(t *testing.T) {
	type embedding struct{ *http.Server }
	alsoMutual := configuredForHTTP2()
	alsoMutual.TLSConfig.ClientAuth = tls.RequireAndVerifyClientCert
	for _, tc := range []struct {
		server service.Server
		want   string
	}{
		{&http.Server{TLSConfig: new(tls.Config)}, "tls.LoadX509KeyPair"},
		{&http.Server{TLSConfig: &tls.Config{MinVersion: tls.VersionTLS13}}, "tls.LoadX509KeyPair"},
		{alsoMutual, "tls.LoadX509KeyPair"},
		{&http.Server{Addr: ":9"}, `has the Addr ":9" too`},
		{embedding{&http.Server{TLSConfig: &tls.Config{Certificates: make([]tls.Certificate, 1)}}}, "the *http.Server itself"},
	} {
		r := onSockets(t, service.Config{})
		r.Serve("serve", tc.server)
		assert.ErrorContains(t, r.Run(t.Context(), new(http.Server)), tc.want)
		if web, isWeb := tc.server.(*http.Server); isWeb && web.Addr == "" {
			assert.ErrorContains(t, onSockets(t, service.Config{}).Run(t.Context(), web), tc.want)
		}
	}
}

func TestAPlainServerThatIsConfiguredForHTTP2StillRuns(t *testing.T) {
	r, server := onSockets(t, service.Config{}, ":http"), configuredForHTTP2()
	r.start(t, server)
	assert.Equal(t, "HTTP/1.1 200 ok", get("http://"+r.addr(":http")+"/readyz"))
	awaitLog(t, r.log, "serves plain text")
}

func awaitLog(t *testing.T, log *logBook, text string) {
	t.Helper()
	assert.Eventually(t, func() bool { return strings.Contains(log.String(), text) }, time.Minute, 5*time.Millisecond, text)
}

var echoPath = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, "app ", req.URL.Path) })

func TestWithAPortOfTheirOwnTheProbesAreServedThereAlone(t *testing.T) {
	env := map[string]string{"HEALTH_PROBE_ADDR": " '8081'\n", "HEALTH_PEERS": "127.0.0.9:1"}
	r := onSockets(t, service.Config{ProbeAddr: "replaced", Health: health.Config{Env: env}}, "app", ":8081")
	r.start(t, &http.Server{Addr: "app", Handler: echoPath})
	for _, path := range []string{"/readyz", "/livez", "/startupz", "/readyz/traffic", "/witness"} {
		assert.Contains(t, get("http://"+r.addr(":8081")+path), " 200 ", path)
		assert.Equal(t, "HTTP/1.1 200 app "+path, get("http://"+r.addr("app")+path))
	}
	assert.Contains(t, get("http://"+r.addr(":8081")+"/readyz?history", "X-Forwarded-For", "192.0.2.1"), "pending -> ")
	assert.Contains(t, get("http://"+r.addr(":8081")+"/orders"), " 404 ")
}

func TestAWorkerNeedsNoServer(t *testing.T) {
	r := onSockets(t, service.Config{ProbeAddr: "probes"}, "probes")
	r.start(t, nil)
	assert.Equal(t, "HTTP/1.1 200 ok", get("http://"+r.addr("probes")+"/livez"))

	svc := service.New(service.Config{Health: health.Config{Env: map[string]string{"HEALTH_PROBE_ADDR": "localhost"}}})
	assert.ErrorContains(t, svc.Run(t.Context(), nil), `HEALTH_PROBE_ADDR="localhost": want a port`)
}

func TestOnTheApplicationsPortAStrangerLearnsOnlyWhatReadyzTells(t *testing.T) {
	const token = "Authorization"
	for name, tc := range map[string]struct {
		peers, token string
		header       []string
		trusted      bool
	}{
		"no peers":                      {},
		"no peers, and the token":       {token: "s3", header: []string{token, "Bearer s3"}, trusted: true},
		"a listed peer":                 {peers: "127.0.0.1:1, 127.0.0.1:2", trusted: true},
		"a peer that is listed by name": {peers: "localhost:1, localhost:2", trusted: true},
		"a proxy at a peer's address":   {peers: "127.0.0.1:1", header: []string{"X-Forwarded-For", "192.0.2.1"}},
		"a peer without the token":      {peers: "127.0.0.1:1", token: "s3"},
		"a wrong token":                 {peers: "127.0.0.1:1", token: "s3", header: []string{token, "Bearer s4"}},
		"the token":                     {peers: "127.0.0.1:1", token: "s3", header: []string{token, "Bearer s3", "Via", "mesh"}, trusted: true},
	} {
		t.Run(name, func(t *testing.T) {
			env := map[string]string{"HEALTH_PEERS": tc.peers, "HEALTH_PEER_TOKEN": tc.token}
			r := onSockets(t, service.Config{Health: health.Config{Env: env}}, "app")
			r.start(t, &http.Server{Addr: "app", Handler: http.NotFoundHandler()})
			url := "http://" + r.addr("app")
			for _, path := range []string{"/readyz?history", "/readyz/traffic?history&format=json"} {
				answer := get(url+path, tc.header...)
				assert.Contains(t, answer, " 200 ")
				assert.Equal(t, tc.trusted, strings.Contains(answer, "pending"), answer)
				assert.Equal(t, !tc.trusted, strings.Contains(answer, "the history is withheld"), answer)
			}
			assert.Equal(t, tc.trusted && tc.peers != "", strings.Contains(get(url+"/witness", tc.header...), `"checks"`))
			if !tc.trusted && tc.token == "" {
				awaitLog(t, r.log, "HEALTH_PEER_TOKEN HEALTH_PROBE_ADDR")
			}
		})
	}
}
