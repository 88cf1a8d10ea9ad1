package traffic_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
	"github.com/health/health/traffic"
)

func Example() {
	requests := traffic.New(nil, traffic.Config{}) // give it a witness.Fleet, and the replica can leave
	app := requests.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the cache is corrupt", http.StatusInternalServerError)
	}))
	for range 20 {
		app.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/orders", nil))
	}
	err := requests.Check(context.Background())
	fmt.Println(health.ReasonOf(err), health.IsExcused(err))
	// Output: requests fail true
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

type slowBody struct{}

func (slowBody) Read([]byte) (int, error) { time.Sleep(7 * time.Second); return 0, io.EOF }

func TestWhatCounts(t *testing.T) {
	const fails, works, nothing = "", "5 of this replica's 15 ", "5 of this replica's 5 "
	for name, tc := range map[string]struct {
		handler  http.HandlerFunc
		path     string
		patience time.Duration
		cfg      traffic.Config
		want     string
	}{
		"nothing is written": {handler: func(http.ResponseWriter, *http.Request) {}, want: works},
		"302":                {handler: status(302), want: works},
		"404":                {handler: status(404), want: nothing},
		"503":                {handler: status(503), want: fails},
		"429, if it is told": {handler: status(429), cfg: traffic.Config{Fails: func(s int) bool { return s == 429 }}, want: fails},
		"502, if it is told": {handler: status(502), cfg: traffic.Config{Fails: func(s int) bool { return s == 500 }}, want: nothing},
		"103, and then 500": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusInternalServerError)
		}, want: fails},
		"500, and then 200": {handler: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusInternalServerError)
			w.WriteHeader(http.StatusOK)
		}, want: fails},
		"an empty copy, and then 502": {handler: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, iotest.ErrReader(errBroken))
			w.WriteHeader(http.StatusBadGateway)
		}, want: fails},
		"a panic in the answer": {handler: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusOK); panic("oops") }, want: fails},
		"an upstream's failure": {handler: func(w http.ResponseWriter, r *http.Request) {
			traffic.Ignore(r.Context())
			w.WriteHeader(http.StatusBadGateway)
		}, want: nothing},
		"a probe":                   {handler: status(503), path: "/readyz", want: nothing},
		"a probe on a strange path": {path: "/status", want: nothing},
		"a hang":                    {handler: waits(time.Hour), want: fails},
		"a hang, if it is told":     {handler: waits(7 * time.Second), cfg: traffic.Config{HangAfter: time.Minute}, want: works},
		"a client that gives up":    {handler: waits(time.Hour), patience: time.Second, want: fails},
		"one that gives up late":    {handler: waits(time.Hour), patience: 8 * time.Second, want: fails},
		"one that leaves at once": {handler: func(w http.ResponseWriter, r *http.Request) {
			waits(time.Hour)(w, r)
			w.WriteHeader(http.StatusInternalServerError)
		}, patience: 50 * time.Millisecond, want: nothing},
		"a hang after the header": {handler: func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write([]byte("{")); waits(time.Hour)(w, r) }, want: fails},
		"an endless stream":       {handler: func(w http.ResponseWriter, r *http.Request) { w.(http.Flusher).Flush(); waits(time.Hour)(w, r) }, want: works},
		"a slow upload":           {handler: func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }, want: works},
		"a hang after an upload":  {handler: func(w http.ResponseWriter, r *http.Request) { _, _ = r.Body.Read(nil); waits(time.Hour)(w, r) }, want: fails},
		"a long stream":           {handler: func(w http.ResponseWriter, r *http.Request) { w.(http.Flusher).Flush(); waits(time.Hour)(w, r) }, patience: 9 * time.Second, want: works},
		"a poll that is ignored":  {handler: func(w http.ResponseWriter, r *http.Request) { traffic.Ignore(r.Context()); waits(time.Hour)(w, r) }, want: nothing},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := traffic.New(nil, tc.cfg)
				reg := healthtest.New(t, health.Check{Name: "traffic", Checker: c})
				handler := http.Handler(tc.handler)
				if tc.handler == nil {
					handler = health.New(health.Config{}).ReadyHandler()
				}
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if tc.patience > 0 {
					time.AfterFunc(tc.patience, cancel)
				}
				for range 10 {
					go func() {
						defer func() { _ = recover() }()
						c.Wrap(handler).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, cmp.Or(tc.path, "/"), slowBody{}))
					}()
				}
				time.Sleep(20 * time.Second)
				res, _ := reg.Result("traffic")
				if tc.want == fails {
					assert.ErrorContains(t, res.Err, "10 of this replica's 10 ")
					assert.True(t, reg.IsReady(), "a lone replica only warns")
					return
				}
				require.NoError(t, res.Err)
				for range 5 { // to bring the counts to light
					c.Record(errBroken)
				}
				time.Sleep(6 * time.Second)
				res, _ = reg.Result("traffic")
				assert.ErrorContains(t, res.Err, tc.want)
			})
		})
	}
}

func TestMistakes(t *testing.T) {
	reg := health.New(health.Config{})
	err := reg.Register(health.Check{Name: "traffic", Checker: traffic.New(nil, traffic.Config{HangAfter: 5})})
	assert.ErrorContains(t, err, "HangAfter")
}

// exercise does all that a handler can with its writer, and writes down how it went.
func exercise(w http.ResponseWriter, req *http.Request) {
	control := http.NewResponseController(w)
	_, flushes := w.(http.Flusher)
	hijacker, hijacks := w.(http.Hijacker)
	switch req.URL.Path {
	case "/panic":
		panic("oops")
	case "/abort":
		_, _ = io.WriteString(w, "half")
		_ = control.Flush()
		panic(http.ErrAbortHandler)
	case "/hijack":
		if hijacks {
			conn, _, _ := hijacker.Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nraw")
			_ = conn.Close()
			return
		}
	}
	w.Header().Set("Trailer", "Sum")
	w.WriteHeader(http.StatusEarlyHints)
	_, _ = fmt.Fprintln(w, flushes, hijacks, control.SetWriteDeadline(time.Time{}), control.SetReadDeadline(time.Time{}), control.EnableFullDuplex())
	_, _ = fmt.Fprintln(w, control.Flush())
	_, _ = io.Copy(w, io.LimitReader(strings.NewReader("copied"), 6))
	w.Header().Set("Sum", "42")
}

// observe returns all that a client sees.
func observe(t *testing.T, handler http.Handler, http2 bool) (seen []string) {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(code int, _ textproto.MIMEHeader) error {
		seen = append(seen, fmt.Sprint(code))
		return nil
	}})
	for _, path := range []string{"/", "/hijack", "/abort", "/panic"} {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
		resp, err := server.Client().Do(req)
		if err != nil {
			seen = append(seen, path+" failed")
			continue
		}
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		seen = append(seen, fmt.Sprint(path, resp.Status, resp.TransferEncoding, string(body), resp.Trailer, err != nil))
	}
	return seen
}

func TestWrapChangesNothingForTheHandler(t *testing.T) {
	c, plain := traffic.New(nil, traffic.Config{}), http.HandlerFunc(exercise)
	drainer, err := drain.New(healthtest.New(t), drain.Config{})
	require.NoError(t, err)
	for _, http2 := range []bool{false, true} {
		want := observe(t, plain, http2)
		require.Contains(t, want, "103")
		for _, handler := range []http.Handler{c.Wrap(plain), c.Wrap(drainer.Wrap(plain)), drainer.Wrap(c.Wrap(plain)), c.Wrap(c.Wrap(plain))} {
			assert.Equal(t, want, observe(t, handler, http2))
		}
	}
}

type discard struct{ http.ResponseWriter }

func (discard) WriteHeader(int) {}
func (discard) Flush()          {}

func TestAllocations(t *testing.T) {
	c := traffic.New(nil, traffic.Config{})
	assert.Zero(t, testing.AllocsPerRun(100, func() { c.Record(nil); c.Record(errBroken) }))
	handler, w, req := c.Wrap(status(200)), http.ResponseWriter(discard{}), httptest.NewRequest(http.MethodGet, "/orders", nil)
	assert.Equal(t, 1.0, testing.AllocsPerRun(100, func() { handler.ServeHTTP(w, req) }))
}

// heap returns the bytes that are still in use after a collection.
func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestRequestsThatNeverEndAreNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := traffic.New(nil, traffic.Config{})
		reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.DiscardHandler)}, health.Check{Name: "traffic", Checker: c})
		before := heap()
		for range 3600 {
			for range 100 {
				c.Begin(t.Context(), "job", "")
			}
			time.Sleep(time.Second)
		}
		assert.Less(t, heap()-before, int64(1<<20))
		res, _ := reg.Result("traffic")
		assert.ErrorContains(t, res.Err, "got no answer in time")
	})
}
