package main

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

func TestOnlyAProbingRouterWaitsForItsProbe(t *testing.T) {
	lab.Slow(t)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()

	// This pod is ready, but never answers a probe. The router is given up on
	// once it has had to ask three times.
	stuck, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var probes atomic.Int32
	err := firstRequest(stuck, probing, 0, func() {
		if probes.Add(1) == 3 {
			giveUp()
		}
		<-stuck.Done()
	})
	assert.ErrorIs(t, err, context.Canceled)

	assert.NoError(t, firstRequest(ctx, trusting, 0, func() { t.Error("probed a ready pod") }))
	assert.NoError(t, firstRequest(ctx, trusting, time.Hour, func() {}), "admitted early")

	var out strings.Builder
	require.NoError(t, run(ctx, &out))
	assert.Equal(t, 4, strings.Count(out.String(), "first request after"))
}
