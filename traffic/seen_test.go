package traffic_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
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

type direct struct{ http.Handler }

func (d direct) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, req)
	return w.Result(), nil
}

func newObserved(t *testing.T, cfg traffic.Config) observed {
	fleet, err := witness.NewFleet(healthtest.New(t), witness.Config{Peers: witness.Static("http://nobody")})
	require.NoError(t, err)
	peer, err := witness.NewFleet(healthtest.New(t), witness.Config{
		Peers: witness.Static("http://observed"), Client: &http.Client{Transport: direct{fleet}},
	})
	require.NoError(t, err)
	return observed{traffic.New(fleet, cfg), peer.Compare("traffic", noWork{})}
}

// counts returns a line for each route.
func (o observed) counts(t *testing.T) string {
	round, err := o.asker.Ask(t.Context(), witness.OnePeer, json.RawMessage(`{"spanNanos":900000000000}`))
	require.NoError(t, err)
	var report struct {
		Routes []struct {
			Name, FailedWith                 string
			Times                            []int
			Waiting, Failed, GaveUp, Refused int
		}
	}
	require.NoError(t, json.Unmarshal(round.Peers[0].Answer, &report))
	var lines []string
	for _, r := range report.Routes {
		worked := -r.Waiting
		for _, n := range r.Times {
			worked += n
		}
		line := r.Name + ":"
		for i, n := range []int{worked, r.Waiting, r.GaveUp, r.Refused, r.Failed} {
			if n > 0 {
				line += fmt.Sprint(" ", n, " ", []string{"worked", "waiting", "gave up", "refused", "failed with " + r.FailedWith}[i])
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func message(flags byte, text string) []byte {
	if flags&1 != 0 {
		var zipped bytes.Buffer
		zip := gzip.NewWriter(&zipped)
		_, _ = io.WriteString(zip, text)
		_ = zip.Close()
		text = zipped.String()
	}
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(text))), text...)
}

// streams writes messages a byte at a time.
func streams(messages ...[]byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, b := range bytes.Join(messages, nil) {
			_, _ = w.Write([]byte{b})
		}
	}
}

func TestEachRequestIsCountedOnceAsItsClientSawIt(t *testing.T) {
	const connect, web = "application/connect+proto", "application/grpc-web+proto"
	data := message(0, "data")
	for name, tc := range map[string]struct {
		handler     http.HandlerFunc
		contentType string
		want        string
	}{
		"Ignore, six seconds in": {func(w http.ResponseWriter, req *http.Request) {
			time.Sleep(6 * time.Second)
			traffic.Ignore(req.Context())
			waits(time.Hour)(w, req)
		}, "", ""},
		"a copy from a silent source": {func(w http.ResponseWriter, req *http.Request) {
			source, sink := io.Pipe()
			go func() { waits(time.Hour)(nil, req); _ = sink.Close() }()
			_, _ = io.Copy(w, source)
		}, "", "1 waiting"},
		"a stream that fails late": {func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			time.Sleep(8 * time.Second)
			panic(http.ErrAbortHandler)
		}, "", "1 failed with a panic"},
		"a late answer":                {waits(8 * time.Second), "", "1 worked"},
		"a Connect stream":             {streams(data, message(2, "{}")), connect, "1 worked"},
		"a Connect stream that fails":  {streams(data, message(2, `{"error":{"code":"internal"}}`)), connect, "1 failed with internal"},
		"the same, compressed":         {streams(data, message(3, `{"error":{"code":"unavailable"}}`)), connect, "1 failed with unavailable"},
		"one that is refused":          {streams(message(2, `{"error":{"code":"not_found"}}`)), connect, "1 refused"},
		"one whose end cannot be read": {streams(data), connect, ""},
		"gRPC-Web":                     {streams(data, message(0x80, "grpc-status: 0\r\n")), web, "1 worked"},
		"gRPC-Web fails in the body":   {streams(data, message(0x80, "Grpc-Message: x\r\nGrpc-Status: 13\r\n")), web, "1 failed with internal"},
		"gRPC-Web fails in a header": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Grpc-Status", "14")
		}, web, "1 failed with unavailable"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newObserved(t, traffic.Config{})
				req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/shop.v1.Orders/Get", nil)
				req.Header.Set("Content-Type", tc.contentType)
				go func() {
					defer func() { _ = recover() }()
					o.Wrap(tc.handler).ServeHTTP(httptest.NewRecorder(), req)
				}()
				var got string
				for range 12 {
					time.Sleep(time.Second)
					got = o.counts(t)
				}
				_, got, _ = strings.Cut(got, ": ")
				assert.Equal(t, tc.want, got)
			})
		})
	}
}

func TestRoutesGetTheirNames(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /users/{name}", status(200))
	mux.Handle("/", status(200))
	copies := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { mux.ServeHTTP(w, req.WithContext(t.Context())) })
	for _, tc := range []struct {
		handler http.Handler
		cfg     traffic.Config
		path    string
		want    string
	}{
		{mux, traffic.Config{}, "/users/ada", "GET /users/{name}"},
		{mux, traffic.Config{}, "/orders/1234/items", "GET /orders/*/items"},
		{mux, traffic.Config{}, "/reset/c2VjcmV0LXRva2VuLWZvci15b3U", "GET /reset/*"},
		{copies, traffic.Config{}, "/users/ada", "GET /users/ada"},
		{copies, traffic.Config{Route: func(*http.Request) string { return "mine" }}, "/users/ada", "mine"},
	} {
		o := newObserved(t, tc.cfg)
		for range 3 {
			o.Wrap(tc.handler).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, tc.path, nil))
		}
		assert.Equal(t, tc.want+": 3 worked", o.counts(t))
	}
}

func TestAnAnswerAfterTheWriteTimeoutIsAFailure(t *testing.T) {
	for extends, want := range map[bool]string{false: "GET /: 1 failed with the server's WriteTimeout", true: "GET /: 1 worked"} {
		o := newObserved(t, traffic.Config{})
		server := httptest.NewUnstartedServer(o.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if extends {
				assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)))
			}
			<-time.After(600 * time.Millisecond) // This is the fault itself.
		})))
		server.Config.WriteTimeout = 500 * time.Millisecond
		server.Start()
		resp, err := server.Client().Get(server.URL)
		if assert.Equal(t, extends, err == nil) && extends {
			require.NoError(t, resp.Body.Close())
		}
		server.Close()
		assert.Equal(t, want, o.counts(t))
	}
}

func TestMaxBytesReaderClosesTheConnectionAsWithoutUs(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var order string
		if json.NewDecoder(http.MaxBytesReader(w, req.Body, 1000)).Decode(&order) != nil {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	closes := func(h http.Handler, body string) bool {
		server := httptest.NewServer(h)
		defer server.Close()
		resp, err := server.Client().Post(server.URL, "", strings.NewReader(body))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		return resp.Close
	}
	text := func(n int) string { return `"` + strings.Repeat("x", n-2) + `"` }
	require.True(t, closes(handler, text(5000)))
	for _, body := range []string{text(10), text(1000), text(1001), text(5000), "nonsense", "nonsense" + text(5000)} {
		assert.Equal(t, closes(handler, body), closes(traffic.New(nil, traffic.Config{}).Wrap(handler), body), len(body))
	}
}

func TestAMillionDistinctPathsCostBoundedMemory(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes seconds; leave out -short")
	}
	synctest.Test(t, func(t *testing.T) {
		o := newObserved(t, traffic.Config{})
		handler, req := o.Wrap(status(200)), httptest.NewRequest(http.MethodGet, "/", nil)
		before := heap()
		for i := range 1_000_000 {
			word := []byte("/abcde")
			for j, rest := 1, i; j < len(word); j, rest = j+1, rest/26 {
				word[j] = 'a' + byte(rest%26)
			}
			req.URL.Path, req.RemoteAddr = string(word), fmt.Sprint(i, ":1")
			handler.ServeHTTP(discard{}, req)
			if i%10_000 == 0 {
				time.Sleep(time.Second)
				assert.LessOrEqual(t, strings.Count(o.counts(t), "\n"), 32)
			}
		}
		assert.Less(t, heap()-before, int64(4<<20))
		runtime.KeepAlive(o)
	})
}

func BenchmarkWrap(b *testing.B) {
	mux := http.NewServeMux()
	mux.Handle("GET /orders/{id}", status(200))
	labels := []string{"code", "method"}
	counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "requests"}, labels)
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "durations"}, labels)
	for _, tc := range []struct {
		name    string
		handler http.Handler
	}{
		{"bare", mux},
		{"ours", traffic.New(nil, traffic.Config{}).Wrap(mux)},
		{"promhttp", promhttp.InstrumentHandlerCounter(counter, promhttp.InstrumentHandlerDuration(durations, mux))},
	} {
		b.Run(tc.name, func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				req, w := httptest.NewRequest(http.MethodGet, "/orders/7", nil), http.ResponseWriter(discard{})
				for pb.Next() {
					tc.handler.ServeHTTP(w, req)
				}
			})
		})
	}
}

func BenchmarkRecord(b *testing.B) {
	c := traffic.New(nil, traffic.Config{})
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			c.Record(nil)
		}
	})
}
