package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/drain"
	"github.com/health/health/grpchealth"
	"github.com/health/health/kvstore"
	"github.com/health/health/witness"
)

// This file is the part to copy: one replica's wiring.

// These are short so that the demo is. In production, give a grace of 30s and leave the rest out.
const (
	grace    = 4 * time.Second
	ttl      = 6 * time.Second
	interval = 250 * time.Millisecond
	timeout  = time.Second
	delay    = time.Second
)

// settings are what a replica is started with.
type settings struct {
	Models     []string // that it holds
	GRPC, HTTP string   // where it listens
	Etcd       []string
	Prefix     string   // of the records
	Witnesses  []string // the URLs of all replicas' witnesses
}

// serve runs a replica until ctx ends, and then drains it.
func serve(ctx context.Context, s settings) error {
	client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: s.Etcd, Logger: zap.NewNop()}))
	if err != nil {
		return err
	}
	defer client.Close()
	pool := grpchealth.NewPool(grpc.WithTransportCredentials(insecure.NewCredentials()))
	defer pool.Close()
	peers, err := backends.NewPeers(backends.PeersConfig{Probe: pool.Probe})
	if err != nil {
		return err
	}
	defer peers.Close()

	// A record's key is a replica's address, and its value the models there.
	models, _ := json.Marshal(s.Models) // strings cannot fail
	own := kvstore.NewRegistration(client, kvstore.RegistrationConfig{Key: s.Prefix + s.GRPC, Value: string(models), TTL: ttl})
	routes := kvstore.NewFeed(client, kvstore.FeedConfig{Prefix: s.Prefix, Mirror: func(records map[string]string) error {
		return peers.Follow(holdings(records))
	}})

	reg := health.New(health.Config{})
	fleet, err := witness.NewFleet(reg, witness.Config{Name: "mesh", Peers: witness.Static(s.Witnesses...)})
	if err != nil {
		return err
	}
	for name, checker := range map[string]health.Checker{"record": own, "routes": routes} {
		check := health.Check{Name: name, Checker: fleet.Guard(name, checker), Grace: grace, Interval: interval, Timeout: timeout}
		if err := reg.Register(check); err != nil {
			return err
		}
	}
	drainer, err := drain.New(reg, drain.Config{Delay: delay, Quiet: delay / 4})
	if err != nil {
		return err
	}
	answers, err := grpchealth.NewServer(reg, grpchealth.ServerConfig{})
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpchealth.DrainOption(drainer), grpc.ConnectionTimeout(3*time.Second))
	healthpb.RegisterHealthServer(server, answers)
	server.RegisterService(router{s.Models, peers, pool}.service(), nil)
	mux := http.NewServeMux()
	mux.Handle("/witness", fleet)
	reg.Mount(mux)
	web := &http.Server{Addr: s.HTTP, Handler: mux}
	drainer.Attach(web)
	listener, err := net.Listen("tcp", s.GRPC)
	if err != nil {
		return err
	}

	// Not ctx: requests need the routes while the replica drains.
	work, stop := context.WithCancel(context.Background())
	defer stop()
	failed := make(chan error, 4)
	go func() { failed <- own.Run(work) }()
	go func() { failed <- routes.Run(work) }()
	go func() { failed <- server.Serve(listener) }()
	go func() { failed <- web.ListenAndServe() }()
	reg.Start()
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	return errors.Join(err, drainer.Shutdown(web, grpchealth.Stopper(server)))
}
