package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/health/health/traffic"
)

type text = wrapperspb.StringValue

const orders = "/shop.v1.Orders/"

// connectApp has a method of each kind. Each ends with what end returns, which may add trailers.
func connectApp(end func(trailer http.Header) error, opts ...connect.HandlerOption) http.Handler {
	unary := func(_ context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
		resp := connect.NewResponse(req.Msg)
		return resp, end(resp.Trailer())
	}
	download := func(_ context.Context, req *connect.Request[text], stream *connect.ServerStream[text]) error {
		_ = stream.Send(req.Msg)
		return end(stream.ResponseTrailer())
	}
	upload := func(_ context.Context, stream *connect.ClientStream[text]) (*connect.Response[text], error) {
		resp := connect.NewResponse(new(text))
		for stream.Receive() {
			resp.Msg.Value += stream.Msg().Value
		}
		return resp, end(resp.Trailer())
	}
	chat := func(_ context.Context, stream *connect.BidiStream[text, text]) error {
		for {
			msg, err := stream.Receive()
			if err != nil {
				return end(stream.ResponseTrailer())
			}
			_ = stream.Send(msg)
		}
	}
	mux := http.NewServeMux()
	mux.Handle(orders+"Get", connect.NewUnaryHandler(orders+"Get", unary, opts...))
	mux.Handle(orders+"DownloadAllThatWereEverMade", connect.NewServerStreamHandler(orders+"DownloadAllThatWereEverMade", download, opts...))
	mux.Handle(orders+"Upload", connect.NewClientStreamHandler(orders+"Upload", upload, opts...))
	mux.Handle(orders+"Chat", connect.NewBidiStreamHandler(orders+"Chat", chat, opts...))

	// Generated code hands a whole service to one handler, so the pattern does not name the method.
	outer := http.NewServeMux()
	outer.HandleFunc(orders, func(w http.ResponseWriter, req *http.Request) {
		handler, _ := mux.Handler(req)
		handler.ServeHTTP(w, req)
	})
	return outer
}

// callConnect returns what the client has got from one call.
func callConnect(c *http.Client, url, method string, opts ...connect.ClientOption) string {
	ctx, msg := context.Background(), wrapperspb.String("an order")
	client := connect.NewClient[text, text](c, url+orders+method, opts...)
	describe := func(resp *connect.Response[text], err error) string {
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(resp.Msg.Value, resp.Trailer())
	}
	switch method {
	case "Get":
		return describe(client.CallUnary(ctx, connect.NewRequest(msg)))
	case "Upload":
		stream := client.CallClientStream(ctx)
		_ = stream.Send(msg)
		return describe(stream.CloseAndReceive())
	case "Chat":
		stream := client.CallBidiStream(ctx)
		defer func() { _ = stream.CloseResponse() }()
		_ = stream.Send(msg)
		first, _ := stream.Receive()
		_ = stream.CloseRequest()
		_, err := stream.Receive()
		return fmt.Sprint(first.GetValue(), err, stream.ResponseTrailer())
	default:
		stream, err := client.CallServerStream(ctx, connect.NewRequest(msg))
		if err != nil {
			return err.Error()
		}
		defer stream.Close()
		got := ""
		for stream.Receive() {
			got += stream.Msg().Value
		}
		return fmt.Sprint(got, stream.Err(), stream.ResponseTrailer())
	}
}

func connectProtocols() map[string]connect.ClientOption {
	return map[string]connect.ClientOption{
		"Connect": connect.WithClientOptions(), "gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(),
	}
}

// noise returns text that hardly compresses.
func noise(n int) string {
	rng := rand.New(rand.NewPCG(1, 2))
	letters := make([]byte, n)
	for i := range letters {
		letters[i] = 'a' + byte(rng.IntN(26))
	}
	return string(letters)
}

func TestConnectAnswersAsOnTheBareServerAndIsCountedByItsCode(t *testing.T) {
	fails := func(code connect.Code, message string) func(http.Header) error {
		return func(http.Header) error { return connect.NewError(code, errors.New(message)) }
	}
	methods := []string{"Chat", "DownloadAllThatWereEverMade", "Get", "Upload"}
	for name, tc := range map[string]struct {
		end  func(http.Header) error
		want string
	}{
		"a success":                    {func(http.Header) error { return nil }, "3 worked"},
		"a long trailer":               {func(h http.Header) error { h.Set("Audit", noise(6000)); return nil }, "3 worked"},
		"a failure":                    {fails(connect.CodeInternal, "oops"), "3 failed with internal"},
		"a failure with a stack":       {fails(connect.CodeInternal, noise(6000)), "3 failed with internal"},
		"a failure that quotes a code": {fails(connect.CodeInternal, "upstream said grpc-status: 0"), "3 failed with internal"},
		"a refusal":                    {fails(connect.CodeNotFound, "no such order"), "3 refused"},
		"not implemented":              {fails(connect.CodeUnimplemented, "not yet"), "3 refused"},
	} {
		for protocol, option := range connectProtocols() {
			for compression, opts := range map[string][]connect.ClientOption{
				"gzip":  {option, connect.WithSendGzip()},
				"plain": {option, connect.WithAcceptCompression("gzip", nil, nil)},
			} {
				t.Run(name+", "+protocol+", "+compression, func(t *testing.T) {
					o, app := newObserved(t, traffic.Config{}), connectApp(tc.end)
					seen := func(handler http.Handler) (got []string) {
						withServer(t, handler, true, func(s *httptest.Server) {
							for i := range 3 * len(methods) {
								got = append(got, callConnect(s.Client(), s.URL, methods[i/3], opts...))
							}
						})
						return got
					}
					assert.Equal(t, seen(app), seen(o.Wrap(app)))

					var want []string
					for _, method := range methods {
						line := "POST " + orders + method + ": " + tc.want
						if method == "Get" && protocol == "Connect" { // Its code is an HTTP status.
							line = strings.Replace(line, "internal", "status 500", 1)
						}
						want = append(want, line)
					}
					assert.Equal(t, strings.Join(want, "\n"), o.counts(t))
				})
			}
		}
	}
}

// A client may hang up as soon as it has read the last message, before the handler has returned.
func TestAStreamsFailureCountsThoughItsClientLeavesOnReadingIt(t *testing.T) {
	o := newObserved(t, traffic.Config{})
	app := connectApp(func(http.Header) error { return connect.NewError(connect.CodeInternal, assert.AnError) })
	lingers := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		app.ServeHTTP(w, req)
		<-req.Context().Done()
	})
	withServer(t, o.Wrap(lingers), true, func(s *httptest.Server) {
		emptyMessage := strings.NewReader("\x00\x00\x00\x00\x00")
		resp, err := s.Client().Post(s.URL+orders+"Chat", "application/connect+proto", emptyMessage)
		for got, b := "", make([]byte, 1); err == nil && !strings.HasSuffix(got, "}}"); got += string(b) {
			_, err = resp.Body.Read(b)
		}
		if assert.NoError(t, err) {
			_ = resp.Body.Close()
		}
	})
	assert.Contains(t, o.counts(t), ": 1 failed with internal")
}

func TestAReplicaThatFailsEverythingLeavesOnConnect(t *testing.T) {
	app := func(broken func() bool) http.Handler {
		return connectApp(func(http.Header) error {
			if broken() {
				return connect.NewError(connect.CodeInternal, errors.New(noise(3000)))
			}
			return nil
		}, connect.WithCompressMinBytes(1<<20))
	}
	for protocol, option := range connectProtocols() {
		for _, method := range []string{"Get", "DownloadAllThatWereEverMade"} {
			t.Run(protocol+", "+method, func(t *testing.T) {
				assertOnlyTheBrokenReplicaLeaves(t, app, func(c *http.Client, _ int) { callConnect(c, "http://shop", method, option) })
			})
		}
	}
}
