// Package queue tests consumers on a real queue.
package queue

import (
	"context"
	"database/sql"
	"errors"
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
	"github.com/health/health/service"
	"github.com/health/health/sqlprobe"
	"github.com/health/health/witness"
)

// A message has four tries, and is then burnt. One that is taken and not given back is lost.
const take = `UPDATE messages SET tries = tries + 1, state = 'taken'
	WHERE id = (SELECT id FROM messages WHERE state = 'new' AND tries < 4 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id`

// consume moves one message from the queue into the store.
func consume(ctx context.Context, queue, store *sql.DB) error {
	var id int
	if err := queue.QueryRowContext(ctx, take).Scan(&id); errors.Is(err, sql.ErrNoRows) {
		time.Sleep(50 * time.Millisecond)
		return nil
	} else if err != nil {
		return err
	}
	_, failure := store.ExecContext(ctx, "INSERT INTO handled SELECT $1::int FROM pg_sleep(0.1) ON CONFLICT DO NOTHING", id)
	_, err := queue.ExecContext(ctx, "UPDATE messages SET state = $1 WHERE id = $2", map[bool]string{true: "done", false: "new"}[failure == nil], id)
	return errors.Join(failure, err)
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
	_, err := admin.Exec(fmt.Sprintf(`CREATE TABLE handled (id int PRIMARY KEY);
		CREATE TABLE messages AS SELECT id, 0 AS tries, 'new' AS state FROM generate_series(1, %d) id`, messages))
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
		svc.Loop("consumer", func(ctx context.Context) error { return consume(ctx, queue, store) }, "store")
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
	restart(0) // in the outage
	require.NoError(t, toStore.Heal())
	before := count("handled")
	lab.Await(t, "work goes on", func() bool { return count("handled") > before+30 })
	restart(1)
	restart(2)
	require.Less(t, count("handled"), messages, "they were at work meanwhile")

	lab.Await(t, "the queue is empty", func() bool { return count("messages WHERE state = 'done'") == messages })
	assert.Equal(t, messages, count("handled"))
	assert.LessOrEqual(t, count("messages, generate_series(2, tries)"), len(addrs), "each replica has failed one try at most")
}
