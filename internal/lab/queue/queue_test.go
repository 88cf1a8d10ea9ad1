// Package queue tests a consumer whose queue and store are both real.
package queue

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/brokers"
	"github.com/health/health/service"
	"github.com/health/health/sqlprobe"
	"github.com/health/health/witness"
)

// insert is the handler of a message.
func insert(store *sql.DB) brokers.Handler {
	return func(ctx context.Context, body []byte) error {
		_, err := store.ExecContext(ctx, "INSERT INTO handled SELECT $1::text::int FROM pg_sleep(0.1) ON CONFLICT DO NOTHING", string(body))
		return err
	}
}

func open(t *testing.T, addr string) *sql.DB {
	db, err := sql.Open("pgx", lab.PostgresURL(addr))
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestNoMessageIsLostInAnOutageAndARollingRestart(t *testing.T) {
	const messages = 600
	pg := lab.StartPostgres(t)
	admin, toStore := open(t, pg.Addr), lab.LinkFor(t, pg.Addr)[0]
	// A message has one delivery to spare, for the replica that is restarted while it holds it.
	_, err := admin.Exec(brokers.PostgresSchema + fmt.Sprintf(`; CREATE TABLE handled (id int PRIMARY KEY);
		INSERT INTO messages (body, tries_left) SELECT id::text::bytea, 2 FROM generate_series(1, %d) id`, messages))
	require.NoError(t, err)
	count := func(from string) (n int) {
		require.NoError(t, admin.QueryRow("SELECT count(*) FROM "+from).Scan(&n))
		return n
	}

	addrs, urls := []string{lab.Addr(t), lab.Addr(t), lab.Addr(t)}, []string{}
	for _, addr := range addrs {
		urls = append(urls, "http://"+addr+"/witness")
	}
	start := func(i int) (stop func() error) {
		queue, store := open(t, pg.Addr), open(t, toStore.Addr())
		svc := service.New(service.Config{
			Health:  health.Config{Env: map[string]string{"HEALTH_STORE_INTERVAL": "1s"}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)).With("replica", i)},
			Witness: witness.Config{Peers: witness.Static(urls...)},
			Drain:   drain.Config{Delay: 2 * time.Second, Quiet: time.Millisecond},
			MaxStep: 8 * time.Second, // less than the outage
		})
		svc.Needs("store", sqlprobe.New(store, sqlprobe.Config{}))
		svc.Consume("orders", brokers.PostgresSession(queue, 6*time.Second, insert(store)), "store")
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- svc.Run(ctx, &http.Server{Addr: addrs[i]}) }()
		stop = sync.OnceValue(func() error { cancel(); return <-ended })
		t.Cleanup(func() { _ = stop() })
		lab.Await(t, "it is ready", lab.Answers("http://"+addrs[i]+"/readyz", 200))
		return stop
	}
	stops := []func() error{start(0), start(1), start(2)}
	restart := func(i int) {
		require.NoError(t, stops[i]())
		stops[i] = start(i)
	}
	lab.Await(t, "work has begun", func() bool { return count("handled") > 30 })

	toStore.Refuse()
	lab.Hold(t, 10*time.Second, "all serve", func() bool {
		return !slices.ContainsFunc(addrs, func(addr string) bool { return !lab.Answers("http://"+addr+"/readyz", 200)() })
	})
	assert.Zero(t, count("messages WHERE tries_left = 0"), "no message has been delivered twice")
	assert.LessOrEqual(t, count("messages WHERE tries_left = 1"), len(addrs), "each replica holds one")
	restart(0) // in the outage
	require.NoError(t, toStore.Heal())
	before := count("handled")
	lab.Await(t, "work goes on", func() bool { return count("handled") > before+30 })
	restart(1)
	restart(2)
	require.Less(t, count("handled"), messages, "they were at work meanwhile")

	lab.Await(t, "the queue is empty", func() bool { return count("messages") == 0 })
	assert.Equal(t, messages, count("handled"))
}
