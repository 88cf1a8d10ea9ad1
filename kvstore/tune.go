package kvstore

import (
	"cmp"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Tune returns cfg with the settings that let a client come back promptly after
// an outage. Whatever cfg already sets is kept.
//
//   - DialKeepAliveTime 10s and DialKeepAliveTimeout 3s. Without them a
//     connection that died silently is used for many minutes.
//   - DialTimeout 5s. Without it, clientv3.New with credentials waits for ever
//     while etcd is down.
//   - About 2s at most between attempts to reconnect, where gRPC allows two minutes.
func Tune(cfg clientv3.Config) clientv3.Config {
	cfg.DialKeepAliveTime = cmp.Or(cfg.DialKeepAliveTime, 10*time.Second)
	cfg.DialKeepAliveTimeout = cmp.Or(cfg.DialKeepAliveTimeout, 3*time.Second)
	cfg.DialTimeout = cmp.Or(cfg.DialTimeout, 5*time.Second)

	reconnect := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: cfg.DialTimeout}
	reconnect.Backoff.BaseDelay = 100 * time.Millisecond
	reconnect.Backoff.MaxDelay = 2 * time.Second
	// A later option replaces an earlier one, so the caller's own win.
	cfg.DialOptions = append([]grpc.DialOption{grpc.WithConnectParams(reconnect)}, cfg.DialOptions...)
	return cfg
}
