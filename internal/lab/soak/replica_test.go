//go:build linux && soak

package soak

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/health/health/kvstore"
	"github.com/health/health/service"
	"github.com/health/health/sqlprobe"
)

const replicas = 5

// replica is a service with requests, a consumer and a registration. Its consumer moves messages
// from a queue that is always there into a store that is not.
func replica(addr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: strings.Fields(os.Getenv("SOAK_ETCD")), Logger: zap.NewNop()}))
	queue, queueErr := sql.Open("pgx", os.Getenv("SOAK_QUEUE"))
	store, storeErr := sql.Open("pgx", os.Getenv("SOAK_STORE"))
	if err := errors.Join(err, queueErr, storeErr); err != nil {
		return err
	}
	svc := service.New(service.Config{Name: "soak", Grace: grace})
	svc.Needs("store", sqlprobe.New(store, sqlprobe.Config{Query: sqlprobe.PostgresWritable}))
	svc.Keeps("record", kvstore.NewRegistration(client, kvstore.RegistrationConfig{Key: "/replicas/" + addr, Value: "here"}))
	svc.Consume("consumer", func(ctx context.Context, work *service.Work) error {
		for ctx.Err() == nil {
			if err := consume(ctx, work, queue, store); err != nil {
				return err
			}
		}
		return nil
	}, "store")

	var broken, slow atomic.Bool
	broken.Store(os.Getenv("SOAK_BROKEN") != "")
	mux := http.NewServeMux()
	mux.HandleFunc("/usage", usage)
	mux.HandleFunc("/break", func(_ http.ResponseWriter, req *http.Request) {
		broken.Store(req.URL.Query().Has("on"))
		slow.Store(req.URL.Query().Has("slow"))
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		if slow.Load() {
			time.Sleep(300 * time.Millisecond)
		}
		if broken.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	return svc.Run(ctx, &http.Server{Addr: addr, Handler: mux})
}

// consume burns a message as soon as it fails. One that is taken and not given back is lost.
func consume(ctx context.Context, work *service.Work, queue, store *sql.DB) error {
	var id int
	uncut := context.WithoutCancel(ctx)
	err := queue.QueryRowContext(uncut, `UPDATE messages SET tries = tries + 1, state = 'taken'
		WHERE id = (SELECT id FROM messages WHERE state = 'new' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id`).Scan(&id)
	if errors.Is(err, sql.ErrNoRows) {
		time.Sleep(100 * time.Millisecond)
		return nil
	} else if err != nil {
		return err
	}
	err = work.Do(ctx, func(ctx context.Context) error {
		_, err := store.ExecContext(ctx, "INSERT INTO handled VALUES ($1) ON CONFLICT DO NOTHING", id)
		return err
	})
	state := "burnt"
	if err == nil {
		state = "done"
	} else if errors.Is(err, ctx.Err()) {
		state = "new"
	}
	_, err = queue.ExecContext(uncut, "UPDATE messages SET state = $1 WHERE id = $2", state, id)
	return err
}
