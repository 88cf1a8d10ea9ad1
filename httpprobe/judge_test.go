package httpprobe_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/httpprobe"
)

func judgeCluster(resp *http.Response) error {
	var cluster struct{ Status string }
	if err := json.NewDecoder(resp.Body).Decode(&cluster); err != nil {
		return err
	}
	switch err := fmt.Errorf("the cluster is %q", cluster.Status); cluster.Status {
	case "green":
		return nil
	case "yellow":
		return health.Degraded(err)
	default:
		return err
	}
}

func TestJudgeReadsTheBodyFromItsStart(t *testing.T) {
	for _, expect := range []string{"", "status"} {
		check := func(code int, body string) error {
			return httpprobe.New(stream(t, code, body), httpprobe.Config{Expect: expect, Judge: judgeCluster}).Check(t.Context())
		}
		assert.NoError(t, check(200, `{"status":"green"}`))
		assert.True(t, health.IsDegraded(check(200, `{"status":"yellow"}`)))
		assert.ErrorContains(t, check(503, `{"status":"green"}`), "status 503")
		assert.ErrorContains(t, check(200, `{"status":"`+strings.Repeat("x", 64<<10)+`"}`), "longer than the 64 KiB")

		err := check(200, `{"cluster_name":"green","status":"red"}`)
		assert.ErrorContains(t, err, `status 200 OK, but the cluster is "red"`)
		assert.False(t, health.IsDegraded(err))
		var status *httpprobe.StatusError
		require.ErrorAs(t, err, &status)
		assert.Equal(t, 200, status.Code)
	}
}

func TestJudgeSeesWhereARedirectLed(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/health" {
			http.Redirect(w, req, "/login", http.StatusFound)
		}
	})
	errLogin := errors.New("it wants a login")
	cfg := httpprobe.Config{Judge: func(resp *http.Response) error {
		if resp.Request.URL.Path == "/login" {
			return errLogin
		}
		return nil
	}}
	assert.ErrorIs(t, httpprobe.New(server.URL+"/health", cfg).Check(t.Context()), errLogin)
	assert.NoError(t, httpprobe.New(server.URL+"/ping", cfg).Check(t.Context()))
}

func TestAJudgeThatWaitsForTheBodyEndsWithTheAttempt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := httpprobe.New(stream(t, 200, "{"), httpprobe.Config{Judge: func(resp *http.Response) error {
		go cancel()
		_, err := io.ReadAll(resp.Body)
		return err
	}}).Check(ctx)
	assert.ErrorIs(t, err, context.Canceled)
}
