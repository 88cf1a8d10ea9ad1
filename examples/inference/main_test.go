package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
)

// servers returns a naive server and a guarded one for the same runtime, and a
// function that lets the model load.
func servers(t *testing.T) (naive, guarded *httptest.Server, load func()) {
	rt, weights := newRuntime(), make(chan time.Time)
	handler, err := newHandler(healthtest.New(t), rt, weights)
	require.NoError(t, err)
	naive, guarded = httptest.NewServer(rt), httptest.NewServer(handler)
	t.Cleanup(naive.Close)
	t.Cleanup(guarded.Close)
	return naive, guarded, func() {
		close(weights)
		lab.Await(t, "ready", lab.Answers(guarded.URL+"/v2/health/ready", 200))
	}
}

func TestReadyMeansThatTheFirstRequestSucceeds(t *testing.T) {
	naive, guarded, load := servers(t)
	readyAndInfer := func(s *httptest.Server) []int {
		ready, _ := lab.Get(s.URL + "/v2/health/ready")
		resp, err := http.Post(s.URL+"/v2/models/iris/infer", "application/json", strings.NewReader(`{"inputs":[{"data":[[5,3,1,0],[6,3,6,2]]}]}`))
		require.NoError(t, err)
		defer resp.Body.Close()
		return []int{ready, resp.StatusCode}
	}
	assert.Equal(t, []int{200, 404}, readyAndInfer(naive))
	assert.Equal(t, []int{503, 503}, readyAndInfer(guarded))
	load()
	assert.Equal(t, []int{200, 200}, readyAndInfer(guarded))
}

func TestWithTritonClient(t *testing.T) {
	lab.Slow(t)
	python := os.Getenv("TRITON_PYTHON")
	if python == "" {
		lab.Missing(t, "tritonclient", "micromamba create -p DIR -c conda-forge tritonclient geventhttpclient, and set TRITON_PYTHON=DIR/bin/python")
	}
	naive, guarded, load := servers(t)
	ask := func(s *httptest.Server) string {
		out, err := exec.Command(python, "testdata/client.py", s.Listener.Addr().String()).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	assert.Regexp(t, "ready=True .* infer=404", ask(naive))
	assert.Contains(t, ask(guarded), "server=example live=True ready=False iris=False v1=False v2=False other=False infer=503")
	load()
	assert.Contains(t, ask(guarded), "live=True ready=True iris=True v1=True v2=False other=False infer=setosa,virginica")
}
