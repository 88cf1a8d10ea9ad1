package main

// Package traffic is tested here with real routers. connect_test.go does the same for Connect.

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
	"github.com/health/health/internal/compare"
	healthservice "github.com/health/health/service"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

// An observed checker is one whose counts a peer can read.
type observed struct {
	*traffic.Checker
	asker *witness.Comparison
}

type noWork struct{}

func (noWork) Evidence() witness.Evidence                            { return witness.Evidence{} }
func (noWork) Answer(witness.Asker, json.RawMessage) json.RawMessage { return nil }

func newObserved(t *testing.T, cfg traffic.Config) observed {
	server := httptest.NewUnstartedServer(nil)
	peers := witness.Config{Peers: witness.Static("http://" + server.Listener.Addr().String()), Token: "secret"}
	fleet, err := witness.NewFleet(healthtest.New(t), peers)
	require.NoError(t, err)
	peer, err := witness.NewFleet(healthtest.New(t), peers)
	require.NoError(t, err)
	server.Config.Handler = fleet
	server.Start()
	t.Cleanup(server.Close)
	return observed{traffic.New(fleet, cfg), peer.Compare("traffic", noWork{})}
}

// counts returns a line for each route, in the order of their names.
func (o observed) counts(t *testing.T) string {
	round, err := o.asker.Ask(t.Context(), witness.OnePeer, json.RawMessage(`{"spanNanos":900000000000}`))
	require.NoError(t, err)
	require.Len(t, round.Peers, 1)
	var summary compare.Summary
	require.NoError(t, json.Unmarshal(round.Peers[0].Answer, &summary))
	var lines []string
	for _, r := range summary.Routes {
		line := r.Name + ":"
		outcomes := []string{"worked", "waiting", "gave up", "refused", "failed with " + r.FailedWith}
		for i, n := range []int64{r.AtLeast(0) - r.Waiting, r.Waiting, r.GaveUp, r.Refused, r.Failed} {
			if n > 0 {
				line += fmt.Sprint(" ", n, " ", outcomes[i])
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// withServer serves over TLS, and returns once every handler has.
func withServer(t *testing.T, handler http.Handler, http2 bool, use func(*httptest.Server)) {
	running := make(chan struct{}, 1000)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		running <- struct{}{}
		defer func() { <-running }()
		handler.ServeHTTP(w, req)
	}))
	server.EnableHTTP2 = http2
	server.StartTLS()
	defer server.Close()
	use(server)
	require.Eventually(t, func() bool { return len(running) == 0 }, time.Minute, time.Millisecond)
}

// routers returns each router with its own recovery, and with handler on /users/NAME.
func routers(handler http.HandlerFunc) map[string]http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/users/{name}", handler)

	r := chi.NewRouter()
	r.Use(middleware.Recoverer, middleware.Compress(5))
	r.Handle("/users/{name}", handler)

	gin.SetMode(gin.ReleaseMode)
	g := gin.New()
	g.Use(gin.RecoveryWithWriter(io.Discard))
	g.Any("/users/:name", gin.WrapF(handler))

	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	e.Use(echomiddleware.Recover(), echomiddleware.Gzip())
	e.Any("/users/:name", echo.WrapHandler(handler))
	return map[string]http.Handler{"ServeMux": mux, "chi": r, "gin": g, "echo": e}
}

// seenBy returns all that a client can tell of an answer.
func seenBy(t *testing.T, server *httptest.Server, path string) string {
	resp, err := server.Client().Post(server.URL+path, "text/plain", strings.NewReader("an order"))
	if err != nil {
		return "no answer"
	}
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, resp.Body.Close())
	resp.Header.Del("Date")
	return fmt.Sprint(resp.Status, resp.Header, resp.ContentLength, resp.Close, string(body), resp.Trailer, err)
}

func TestARouterAnswersAsOnTheBareServerAndIsCountedAsItsClientSawIt(t *testing.T) {
	for name, tc := range map[string]struct {
		handler http.HandlerFunc
		want    string
	}{
		"nothing":   {func(http.ResponseWriter, *http.Request) {}, "1 worked"},
		"an echo":   {func(w http.ResponseWriter, req *http.Request) { _, _ = io.Copy(w, req.Body) }, "1 worked"},
		"a refusal": {http.NotFound, "1 refused"},
		"a failure": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }, "1 failed with status 502"},
		"a panic":   {func(http.ResponseWriter, *http.Request) { panic("oops") }, "1 failed with"},
		"a file": {func(w http.ResponseWriter, req *http.Request) {
			http.ServeContent(w, req, "", time.Time{}, strings.NewReader(strings.Repeat("text ", 10_000)))
		}, "1 worked"},
		"a stream with a trailer": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Sum")
			_, _ = io.WriteString(w, "first")
			_, _ = fmt.Fprint(w, http.NewResponseController(w).Flush())
			w.Header().Set("Sum", "7")
		}, "1 worked"},
		"deadlines": {func(w http.ResponseWriter, _ *http.Request) {
			control, later := http.NewResponseController(w), time.Now().Add(time.Hour)
			_, _ = fmt.Fprint(w, control.SetReadDeadline(later), control.SetWriteDeadline(later), control.EnableFullDuplex())
		}, "1 worked"},
		"a hijack": {func(w http.ResponseWriter, req *http.Request) {
			if _, _ = io.Copy(io.Discard, req.Body); req.ProtoMajor > 1 {
				return
			}
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nmine")
				_ = conn.Close()
			}
		}, "1 worked"},
		"Ignore": {func(w http.ResponseWriter, req *http.Request) {
			traffic.Ignore(req.Context())
			w.WriteHeader(http.StatusBadGateway)
		}, ""},
	} {
		for router, handler := range routers(tc.handler) {
			for _, http2 := range []bool{false, true} {
				t.Run(fmt.Sprint(name, ", ", router, ", HTTP2=", http2), func(t *testing.T) {
					o := newObserved(t, traffic.Config{})
					var bare, wrapped string
					withServer(t, handler, http2, func(s *httptest.Server) { bare = seenBy(t, s, "/users/ada") })
					withServer(t, o.Wrap(handler), http2, func(s *httptest.Server) { wrapped = seenBy(t, s, "/users/ada") })
					assert.Equal(t, bare, wrapped)
					_, got, _ := strings.Cut(o.counts(t), ": ")
					if name == "a panic" { // A router's recovery makes a status of it.
						got = strings.TrimSuffix(strings.TrimSuffix(got, " a panic"), " status 500")
					}
					assert.Equal(t, tc.want, got)
				})
			}
		}
	}
}

func routesOfChi(r *chi.Mux) traffic.Config {
	return traffic.Config{Route: func(req *http.Request) string {
		if pattern := r.Find(chi.NewRouteContext(), req.Method, req.URL.Path); pattern != "" {
			return req.Method + " " + pattern
		}
		return "no route"
	}}
}

func TestTheNamesOfEachRoutersRoutes(t *testing.T) {
	all := routers(func(http.ResponseWriter, *http.Request) {})
	names := func(handler http.Handler, cfg traffic.Config) string {
		o := newObserved(t, cfg)
		withServer(t, o.Wrap(handler), false, func(s *httptest.Server) {
			for _, user := range []string{"ada", "ada", "ada", "bob", "1234", "eve@example.com"} {
				seenBy(t, s, "/users/"+user)
			}
		})
		return o.counts(t)
	}
	const pattern, shapes = "POST /users/{name}: 6 worked", "POST /users/*: 3 worked\nPOST /users/ada: 3 worked"
	for router, want := range map[string]string{"ServeMux": pattern, "chi": shapes, "gin": shapes, "echo": shapes} {
		assert.Equal(t, want, names(all[router], traffic.Config{}), router)
	}
	assert.Equal(t, pattern, names(all["chi"], routesOfChi(all["chi"].(*chi.Mux))))
}

// assertOnlyTheBrokenReplicaLeaves runs three replicas on fake time. app makes a replica's handler,
// whose routes fail once broken says so. call makes the nth request.
func assertOnlyTheBrokenReplicaLeaves(t *testing.T, app func(broken func() bool) http.Handler, call func(c *http.Client, n int)) {
	for _, where := range []string{"in its handlers", "before its router"} {
		t.Run(where, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				breaksAt := time.Now().Add(10 * time.Second)
				replicas := healthtest.Fleet(t, 3, func(i int, cfg healthservice.Config) (*healthservice.Service, http.Handler) {
					cfg.Witness.Token, cfg.Health.Logger = "secret", slog.New(slog.DiscardHandler)
					broken := func() bool { return i == 0 && time.Now().After(breaksAt) }
					router := app(broken)
					return healthservice.New(cfg), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
						if broken() && where == "before its router" {
							w.WriteHeader(http.StatusServiceUnavailable)
							return
						}
						router.ServeHTTP(w, req)
					})
				})
				var clients []*http.Client
				for _, r := range replicas {
					dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return r.Dial(ctx, addr) }
					clients = append(clients, &http.Client{Transport: &http.Transport{DialContext: dial}})
					defer clients[len(clients)-1].CloseIdleConnections()
				}

				for n := 0; time.Now().Before(breaksAt) || replicas[0].Registry().IsReady(); n++ {
					require.Less(t, time.Since(breaksAt), 10*time.Second, "it has not left")
					for _, client := range clients {
						call(client, n)
					}
					time.Sleep(50 * time.Millisecond)
				}
				res, _ := replicas[0].Registry().Result("traffic")
				assert.Equal(t, "requests fail only here", res.Reason)
				assert.True(t, replicas[1].Registry().IsReady() && replicas[2].Registry().IsReady())
			})
		})
	}
}

func TestAReplicaThatFailsEverythingLeavesOnEachRouter(t *testing.T) {
	for router := range routers(http.NotFound) {
		for _, users := range []int{1, 30, 600} {
			t.Run(fmt.Sprint(router, ", ", users, " users"), func(t *testing.T) {
				app := func(broken func() bool) http.Handler {
					return routers(func(w http.ResponseWriter, _ *http.Request) {
						if broken() {
							w.WriteHeader(http.StatusInternalServerError)
						}
					})[router]
				}
				assertOnlyTheBrokenReplicaLeaves(t, app, func(c *http.Client, n int) {
					resp, err := c.Get(fmt.Sprintf("http://shop/users/%c%c", 'a'+n%users/26, 'a'+n%users%26))
					if assert.NoError(t, err) {
						_, _ = io.Copy(io.Discard, resp.Body)
						_ = resp.Body.Close()
					}
				})
			})
		}
	}
}
