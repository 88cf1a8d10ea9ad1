package main

import (
	"context"
	"crypto/subtle"
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/health/health/grpchealth"
	"github.com/health/health/kvstore"
	"github.com/health/health/promhealth"
	"github.com/health/health/service"
)

// serve runs the service until ctx ends, and then drains it.
func serve(ctx context.Context, cfg service.Config, opts options) error {
	cfg.Health.ShowErrors = func(req *http.Request) bool {
		return opts.token != "" && subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte("Bearer "+opts.token)) == 1
	}
	svc := service.New(cfg)
	if len(opts.etcd) > 0 {
		// The registry logs an outage once; the client would log each failed read.
		client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: opts.etcd, Logger: zap.NewNop()}))
		if err != nil {
			return err
		}
		defer client.Close()
		svc.Needs("etcd", kvstore.New(client, kvstore.Config{}))
	}
	grpchealth.Join(svc, opts.grpcAddr, grpchealth.ServerConfig{}) // register your services on the result
	prometheus.MustRegister(promhealth.New(svc.Registry()))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello\n") })
	return svc.Run(ctx, &http.Server{Addr: opts.httpAddr, Handler: mux, ReadHeaderTimeout: 10 * time.Second})
}
