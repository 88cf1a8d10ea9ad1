package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

const limit = 3 * lab.Patience

func TestTheDemoSeesWhatItPromises(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, options{limit: limit}), &out)
	assert.Contains(t, out.String(), "503 UNREADY")
}

func TestOwnEtcdAndKeep(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{})

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var out lab.Output
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, &out, options{endpoints: "http://" + cluster.Endpoints()[0], keep: true, limit: limit})
	}()
	lab.Await(t, "it prints the URLs", func() bool { return len(ended) > 0 || strings.Contains(out.String(), "/cut") })
	if len(ended) > 0 {
		t.Fatal(<-ended, &out)
	}

	cut := regexp.MustCompile(`(http://\S+)/cut`).FindStringSubmatch(out.String())
	resp, err := http.Post(cut[0], "", nil)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	lab.Await(t, "the replica leaves", func() bool { state, _, _ := probe(ctx, cut[1]); return state == unready })
	interrupt()
	assert.NoError(t, <-ended)
}

func TestAWrongAnswerIsAnError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "{}", http.StatusServiceUnavailable)
	}))
	defer server.Close()
	line := &timeline{ctx: t.Context(), out: io.Discard, urls: []string{server.URL, server.URL}}
	line.hold(time.Hour, "? 2")
	assert.ErrorContains(t, line.err, "wrong answer")
}

func TestABadEndpointIsNamed(t *testing.T) {
	assert.ErrorContains(t, run(t.Context(), io.Discard, options{endpoints: "https://etcd:2379"}), `"https://etcd:2379" is not host:port`)
}
