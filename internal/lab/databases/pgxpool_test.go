package databases

import (
	"context"
	"database/sql"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
	"github.com/health/health/sqlprobe"
)

func probeFor(pool *pgxpool.Pool) *sqlprobe.Checker {
	config := pool.Config()
	var options []stdlib.OptionOpenDB
	if config.BeforeConnect != nil { // it may fetch a password
		options = append(options, stdlib.OptionBeforeConnect(config.BeforeConnect))
	}
	if config.AfterConnect != nil { // it may set a role
		options = append(options, stdlib.OptionAfterConnect(config.AfterConnect))
	}
	return sqlprobe.New(stdlib.GetConnector(*config.ConnConfig, options...), sqlprobe.Config{
		Query: sqlprobe.PostgresWritable,
		Pool: func() sql.DBStats {
			stat := pool.Stat()
			return sql.DBStats{MaxOpenConnections: int(stat.MaxConns()), InUse: int(stat.AcquiredConns())}
		},
	})
}

func TestThePgxpoolRecipeHereIsTheManuals(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return strings.ReplaceAll(string(text), "\r", "")
	}
	block := regexp.MustCompile("(?s)```go\n(func probeFor.*?)```").FindStringSubmatch(read("../../../docs/sql.md"))
	require.NotNil(t, block)
	assert.Contains(t, read("pgxpool_test.go"), block[1])
}

func TestThePgxpoolRecipeThroughFaults(t *testing.T) {
	t.Parallel()
	pg := lab.StartPostgres(t)
	config, err := pgxpool.ParseConfig("postgres://app@" + pg.Addr + "/app?sslmode=disable&pool_max_conns=1")
	require.NoError(t, err)
	config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		c.Password = lab.PostgresPassword
		return nil
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	probe := probeFor(pool)
	defer probe.Close()
	require.NoError(t, check(probe))

	require.NoError(t, pool.AcquireFunc(t.Context(), func(*pgxpool.Conn) error {
		warns(t, probe, "pool is saturated: 1 of 1")
		return nil
	}))
	require.NoError(t, check(probe))

	pg.Stop()
	_ = fails(t, probe, "database is unreachable")
	pg.Start()
	require.NoError(t, check(probe))
}
