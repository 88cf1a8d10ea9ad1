package databases

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/tcpprobe"
)

// A server blocks a host for connections that end before a login is refused, but never
// blocks 127.0.0.1. So this counts the refusals.
func testAPortProbeIsRefusedALogin(t *testing.T, admin *sql.DB, addr, countRefusals string) {
	refusals := func() (n int) {
		require.NoError(t, admin.QueryRow(countRefusals).Scan(&n))
		return n
	}
	const attempts, toNotice = 40, 8
	before, probe := refusals(), tcpprobe.New(addr, tcpprobe.Config{})
	for range attempts {
		require.NoError(t, probe.Check(t.Context()))
	}
	assert.GreaterOrEqual(t, refusals()-before, attempts-toNotice)
}
