package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/grpchealth"
	"github.com/health/health/kvstore"
	"github.com/health/health/promhealth"
)

// deploy.yaml explains these.
var drainConfig = drain.Config{Delay: 5 * time.Second, Quiet: 2 * time.Second, Timeout: 25 * time.Second}

// serve runs the service until ctx ends, and then drains it.
func serve(ctx context.Context, opts options) error {
	reg := newRegistry(opts)
	defer reg.Close()
	mux := routes(reg)
	if len(opts.etcd) > 0 {
		// The registry logs an outage once; the client would log each failed read.
		client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: opts.etcd, Logger: zap.NewNop()}))
		if err != nil {
			return err
		}
		defer client.Close()
		if err := checkEtcd(reg, mux, client, opts); err != nil {
			return err
		}
	}
	following, stopFollowing := context.WithCancel(context.Background()) // during the drain too
	defer stopFollowing()
	if err := followFiles(following, reg, opts.vars); err != nil {
		return err
	}

	drainer, err := drain.New(reg, drainConfig)
	if err != nil {
		return err
	}
	httpServer := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	drainer.Attach(httpServer)
	grpcServer, err := newGRPCServer(reg, drainer)
	if err != nil {
		return err
	}

	httpListener, err := net.Listen("tcp", opts.httpAddr)
	if err != nil {
		return err
	}
	defer httpListener.Close()
	grpcListener, err := net.Listen("tcp", opts.grpcAddr)
	if err != nil {
		return err
	}
	reg.Start()
	failed := make(chan error, 2)
	go func() { failed <- httpServer.Serve(httpListener) }()
	go func() { failed <- grpcServer.Serve(grpcListener) }()
	go slog.Info("serving", "http", httpListener.Addr(), "grpc", grpcListener.Addr()) // a full pipe must not hide the signal

	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	return errors.Join(err, drainer.Shutdown(httpServer, grpchealth.Stopper(grpcServer)))
}

func routes(reg *health.Registry) *http.ServeMux {
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(promhealth.New(reg), collectors.NewGoCollector())

	mux := http.NewServeMux()
	reg.Mount(mux)
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello\n") })
	return mux
}

func newGRPCServer(reg *health.Registry, drainer *drain.Drainer) (*grpc.Server, error) {
	service, err := grpchealth.NewServer(reg, grpchealth.ServerConfig{})
	if err != nil {
		return nil, err
	}
	// Until every handshake has ended, GracefulStop tells no client to leave.
	server := grpc.NewServer(grpchealth.DrainOption(drainer), grpc.ConnectionTimeout(3*time.Second))
	healthpb.RegisterHealthServer(server, service)
	return server, nil
}
