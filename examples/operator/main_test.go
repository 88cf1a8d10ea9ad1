package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

func TestNaiveProbesAreWrongWhereAHeartbeatIsRight(t *testing.T) {
	lab.Slow(t)
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	var out strings.Builder
	require.NoError(t, run(ctx, &out))
	assert.Equal(t, `
                             always "ok"  TCP probe    Heartbeat
a leads and works            keep         keep         keep
a leads, but hangs           keep WRONG   keep WRONG   kill
b stands by                  keep         kill WRONG   keep
b has taken over             keep         keep         keep
b lost its lease, and idles  keep WRONG   kill         kill
`, "\n"+out.String())
}
