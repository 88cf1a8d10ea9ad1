package main

import (
	"context"
	"crypto/subtle"
	"log/slog"
	"net/http"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/kvstore"
	"github.com/health/health/reload"
	"github.com/health/health/witness"
)

const etcdGrace = 30 * time.Second // deploy.yaml explains it

func newRegistry(opts options) *health.Registry {
	cfg := health.Config{ShowErrors: func(req *http.Request) bool {
		given := req.Header.Get("Authorization")
		return opts.token != "" && subtle.ConstantTimeCompare([]byte(given), []byte("Bearer "+opts.token)) == 1
	}}
	if opts.trace {
		cfg.Hook = func(ctx context.Context, _ health.Attempt) (context.Context, func(health.Attempt)) {
			return ctx, func(a health.Attempt) { // a tracer would begin a span above, and end it here
				slog.Info("attempt", "check", a.Name, "took", a.Ended.Sub(a.Began), "status", a.Status, "error", a.Err)
			}
		}
	}
	return health.New(cfg)
}

// checkEtcd makes readiness depend on reading from etcd; with peers, only when the
// fault is this replica's own. A balancer's pool for writes can ask /ready/writes,
// which fails whenever etcd would refuse them.
func checkEtcd(reg *health.Registry, mux *http.ServeMux, client *clientv3.Client, opts options) error {
	reads := health.Check{Name: "etcd", Checker: kvstore.New(client, kvstore.Config{}), Grace: etcdGrace}
	if opts.peers != "" {
		fleet, err := witness.NewFleet(reg, witness.Config{Name: "server", Peers: witness.DNS(opts.peers, nil), Token: opts.peerToken})
		if err != nil {
			return err
		}
		mux.Handle("/witness", fleet)
		reads.Checker, reads.Timeout = fleet.GuardStateless("etcd", reads.Checker), 5*time.Second // 3s to read, and 2s to ask
	}
	err := reg.Register(
		reads,
		health.Check{Name: "writes", Checker: kvstore.New(client, kvstore.Config{FailOnAlarm: true}), Grace: etcdGrace, GroupOnly: true},
	)
	if err != nil {
		return err
	}
	writes, err := reg.Group("writes", "etcd", "writes")
	if err != nil {
		return err
	}
	mux.Handle("/ready/writes", writes)
	return nil
}

// followFiles lets files change the variables while the server runs.
func followFiles(ctx context.Context, reg *health.Registry, dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	files, err := reload.New(reg, reload.Config{Dirs: dirs})
	if err != nil {
		return err
	}
	go func() { _ = files.Run(ctx) }() // it ends only with the server
	return reg.Register(health.Check{Name: "variables", Checker: files})
}
