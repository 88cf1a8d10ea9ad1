package grpchealth_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/health/health/grpchealth"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/compare"
	"github.com/health/health/service"
	"github.com/health/health/traffic"
)

// countsOf asks a replica for its calls as a peer does, and returns a line for each route.
func countsOf(t *testing.T, r *healthtest.Replica) string {
	req, err := http.NewRequest(http.MethodGet, "http://replica/witness", nil)
	require.NoError(t, err)
	const question = `{"id":"a peer","topic":"traffic","text":{"spanNanos":900000000000}}`
	req.Header.Set("Witness-Question", base64.StdEncoding.EncodeToString([]byte(question)))
	req.Header.Set("Authorization", "Bearer secret")
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return r.Dial(ctx, addr) }
	resp, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	var reply struct {
		Detail struct{ Answer *compare.Summary }
	}
	require.NoError(t, json.NewDecoder(resp.Body).Decode(&reply))
	require.NotNil(t, reply.Detail.Answer)

	var lines []string
	for _, route := range reply.Detail.Answer.Routes {
		line := route.Name + ":"
		outcomes := []string{"worked", "waiting", "gave up", "refused", "failed with " + route.FailedWith}
		for i, n := range []int64{route.AtLeast(0) - route.Waiting, route.Waiting, route.GaveUp, route.Refused, route.Failed} {
			if n > 0 {
				line += fmt.Sprint(" ", n, " ", outcomes[i])
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func TestAJoinedServerCountsEachCallOnceAsItsClientSawIt(t *testing.T) {
	type step = func(context.Context) error
	fails := func(context.Context) error { return status.Error(codes.Internal, "oops") }
	hangs := func(ctx context.Context) error { <-ctx.Done(); return status.FromContextError(ctx.Err()).Err() }
	ignored := func(ctx context.Context) error { traffic.Ignore(ctx); return fails(ctx) }
	for name, tc := range map[string]struct {
		interceptor, handler step
		method               string
		deadline, cancel     time.Duration
		want                 string
	}{
		"it works":                               {want: "/shop/Check: 3 worked"},
		"the handler fails":                      {handler: fails, want: "/shop/Check: 3 failed with Internal"},
		"a stream fails":                         {handler: fails, method: "/shop/Watch", want: "/shop/Watch: 3 failed with Internal"},
		"the interceptor fails":                  {interceptor: fails, want: "/shop/Check: 3 failed with Internal"},
		"the interceptor hangs":                  {interceptor: hangs, want: "/shop/Check: 3 waiting"},
		"a deadline passes in the handler":       {handler: hangs, deadline: time.Second, want: "/shop/Check: 3 gave up"},
		"a deadline passes in the interceptor":   {interceptor: hangs, deadline: time.Second, want: "/shop/Check: 3 gave up"},
		"the client gives up on the handler":     {handler: hangs, cancel: time.Second, want: "/shop/Check: 3 gave up"},
		"the client gives up on the interceptor": {interceptor: hangs, cancel: time.Second, want: "/shop/Check: 3 gave up"},
		"the client leaves at once":              {interceptor: hangs, cancel: 10 * time.Millisecond},
		"an unknown method":                      {method: "/shop/Nothing", want: "/shop/Nothing: 3 refused"},
		"the handler calls Ignore":               {handler: ignored},
		"the interceptor calls Ignore":           {interceptor: ignored},
		"a probe":                                {interceptor: fails, method: "/grpc.health.v1.Health/Check"},
	} {
		for way, port := range map[string]string{"on its own port": ":9090", "through ServeHTTP": ":8080"} {
			t.Run(name+", "+way, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := healthtest.Fleet(t, 2, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
						cfg.Witness.Token = "secret"
						svc := service.New(cfg)
						joinShop(svc, tc.interceptor, tc.handler)
						return svc, nil
					})[0]
					conn, err := grpc.NewClient("passthrough:"+port,
						grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(r.Dial))
					require.NoError(t, err)
					defer conn.Close()

					ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(tc.deadline, time.Hour))
					defer cancel()
					time.AfterFunc(cmp.Or(tc.cancel, time.Hour), cancel)
					for range 3 {
						go conn.Invoke(ctx, cmp.Or(tc.method, "/shop/Check"), new(healthpb.HealthCheckRequest), new(healthpb.HealthCheckResponse)) //nolint:errcheck // The counts tell.
					}
					time.Sleep(10 * time.Second)
					assert.Equal(t, tc.want, countsOf(t, r))
				})
			})
		}
	}
}

// joinShop serves one gRPC server on :9090, and through ServeHTTP on :8080. A nil step does nothing.
func joinShop(svc *service.Service, interceptor, handler func(context.Context) error) {
	if handler == nil {
		handler = func(context.Context) error { return nil }
	}
	own := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if interceptor != nil {
			return nil, interceptor(ctx)
		}
		return next(ctx, req)
	}
	server := grpchealth.Join(svc, ":9090", grpchealth.ServerConfig{}, grpc.UnaryInterceptor(own))
	desc := healthpb.Health_ServiceDesc
	desc.ServiceName = "shop"
	server.RegisterService(&desc, shop{serve: handler})

	web := &http.Server{Handler: server, Protocols: new(http.Protocols)}
	web.Protocols.SetUnencryptedHTTP2(true)
	svc.Serve(":8080", web)
}
