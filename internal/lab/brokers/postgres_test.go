package brokers_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/brokers"
)

// postgres is a queue in a schema of its own.
type postgres struct {
	server *lab.Postgres
	url    string
	limits brokers.Limits
	admin  *sql.DB
}

var schemas atomic.Int64

func startPostgresQueue(t *testing.T, server *lab.Postgres, limits brokers.Limits) brokers.Broker {
	schema := fmt.Sprint("scene", schemas.Add(1))
	p := &postgres{server: server, url: lab.PostgresURL(server.Addr) + "&search_path=" + schema, limits: limits}
	var err error
	p.admin, err = sql.Open("pgx", p.url)
	require.NoError(t, err)
	_, err = p.admin.Exec("CREATE SCHEMA " + schema + "; " + brokers.PostgresSchema)
	require.NoError(t, err)
	return p
}

func (p *postgres) Publish(ctx context.Context, body []byte) error {
	_, err := p.admin.ExecContext(ctx, "INSERT INTO messages (body, tries_left) VALUES ($1, $2)", body, p.limits.Deliveries)
	return err
}

func (p *postgres) Connect(handle Handler) (brokers.Client, error) {
	queue, err := sql.Open("pgx", p.url)
	return brokers.Client{Session: brokers.PostgresSession(queue, p.limits.Deadline, handle), Close: func() { _ = queue.Close() }}, err
}

func (p *postgres) Restart(downFor time.Duration) error {
	p.server.Stop()
	time.Sleep(downFor)
	p.server.Start()
	return nil
}

func (p *postgres) Close() { _ = p.admin.Close() }
