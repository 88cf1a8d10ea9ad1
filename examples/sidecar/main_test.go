//go:build unix

package main

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
)

func TestMain(m *testing.M) {
	beChildIfAsked()
	os.Exit(m.Run())
}

func TestOnlyTheNaiveCheckDisturbsAFrozenChild(t *testing.T) {
	lab.Slow(t)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	saw, err := observe(ctx, t.Output(), health.Readiness)
	require.NoError(t, err)
	assert.True(t, saw.falseFailure)
	assert.Positive(t, saw.laterConnections)

	saw, err = observe(ctx, t.Output(), health.Startup)
	require.NoError(t, err)
	assert.Zero(t, saw)
}
