package rolling

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/h2c" //nolint:staticcheck // Many programs still use it.

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/internal/lab"
	whole "github.com/health/health/service"
)

func TestBehindH2CTheProbesAnswerAndTheDrainWaits(t *testing.T) {
	l, err := lab.Listen()
	require.NoError(t, err)
	svc := whole.New(whole.Config{
		Health: health.Config{Logger: slog.New(slog.DiscardHandler)},
		Drain:  drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond},
		Listen: func(string) (net.Listener, error) { return l, nil },
	})
	ctx, signal := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	app := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		signal()
		<-svc.Drainer().Stopping()
		select {
		case <-ended:
			t.Error("Run has returned while a request was running")
		case <-req.Context().Done():
		case <-time.After(time.Second):
			_, _ = io.WriteString(w, "finished")
		}
	})
	settings := new(http2.Server) //nolint:staticcheck // Likewise.
	server := &http.Server{
		Handler:     h2c.NewHandler(app, settings), //nolint:staticcheck // Likewise.
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	require.NoError(t, http2.ConfigureServer(server, settings)) //nolint:staticcheck // Likewise.
	go func() { ended <- svc.Run(ctx, server) }()
	require.NoError(t, svc.Registry().WaitReady(ctx))

	transport := &http.Transport{Protocols: onlyHTTP2()}
	defer transport.CloseIdleConnections()
	for _, tc := range [][2]string{{"/livez", "ok"}, {"/orders", "finished"}} {
		resp, err := (&http.Client{Transport: transport}).Get("http://" + l.Addr().String() + tc[0])
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, "HTTP/2.0 "+tc[1], resp.Proto+" "+string(body))
	}
	if !t.Failed() {
		assert.NoError(t, <-ended)
	}
}
