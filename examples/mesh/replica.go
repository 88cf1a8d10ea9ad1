package main

import (
	"context"
	"encoding/json"
	"net/http"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/health/health/backends"
	"github.com/health/health/grpchealth"
	"github.com/health/health/kvstore"
	"github.com/health/health/service"
)

// This file is the part to copy: one replica's wiring.

// settings are what a replica is started with.
type settings struct {
	Models     []string // that it holds
	GRPC, HTTP string   // where it listens
	Etcd       []string
	Prefix     string   // of the records
	Peers      []string // the HTTP addresses of all replicas
}

// serve runs a replica until ctx ends, and then drains it.
func serve(ctx context.Context, cfg service.Config, s settings) error {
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
	svc := service.New(cfg)
	svc.Keeps("record", kvstore.NewRegistration(client, kvstore.RegistrationConfig{Key: s.Prefix + s.GRPC, Value: string(models), TTL: ttl}))
	svc.Keeps("routes", kvstore.NewFeed(client, kvstore.FeedConfig{Prefix: s.Prefix, Mirror: func(records map[string]string) error {
		return peers.Follow(holdings(records))
	}}))
	grpchealth.Join(svc, s.GRPC, grpchealth.ServerConfig{}).RegisterService(router{s.Models, peers, pool}.service(), nil)
	return svc.Run(ctx, &http.Server{Addr: s.HTTP})
}
