//go:build linux && soak

package soak

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/health/health"
	"github.com/health/health/kvstore"
	"github.com/health/health/reload"
	"github.com/health/health/witness"
)

const (
	grace    = 10 * time.Second
	interval = 100 * time.Millisecond
	timeout  = 3 * time.Second
)

// The test binary doubles as the service, so that it can be frozen alone.
func TestMain(m *testing.M) {
	if addr := os.Getenv("SOAK_ADDR"); addr != "" {
		log.Fatal(serve(addr, strings.Fields(os.Getenv("SOAK_ETCD"))))
	}
	if addr := os.Getenv("SOAK_REPLICA"); addr != "" {
		if err := replica(addr); err != nil {
			log.Fatal(err)
		}
		return
	}
	os.Exit(m.Run())
}

func serve(addr string, endpoints []string) error {
	client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop()}))
	if err != nil {
		return err
	}
	feed := kvstore.NewFeed(client, kvstore.FeedConfig{
		Prefix: "/routes/",
		Load:   func([]*mvccpb.KeyValue) error { return nil },
		Apply:  func([]*clientv3.Event) error { return nil },
	})
	go func() { log.Fatal(feed.Run(context.Background())) }()
	loop := health.NewHeartbeat(2 * time.Second)
	go func() {
		for range time.Tick(interval) {
			loop.Beat()
		}
	}()

	reg := health.New(health.Config{})
	err = reg.Register(
		health.Check{Name: "etcd", Checker: kvstore.New(client, kvstore.Config{}), Grace: grace, Interval: interval, Timeout: timeout},
		health.Check{Name: "routes", Checker: feed, Grace: grace, Interval: interval, Timeout: timeout},
		health.Check{Name: "loop", Checker: loop, Probes: health.Liveness, Interval: interval})
	if err != nil {
		return err
	}
	if err := addWitness(reg, http.DefaultServeMux, client, true, strings.Fields(os.Getenv("SOAK_PEERS"))); err != nil {
		return err
	}
	for _, name := range []string{"etcd", "witnessed"} {
		group, err := reg.Group(name, name)
		if err != nil {
			return err
		}
		http.Handle("/ready/"+name, group)
	}
	files, err := reload.New(reg, reload.Config{Dirs: []string{os.Getenv("SOAK_VARS")}, Interval: interval})
	if err != nil {
		return err
	}
	go func() { log.Fatal(files.Run(context.Background())) }()
	reg.Start()
	reg.Mount(http.DefaultServeMux)
	http.HandleFunc("/usage", usage)
	return http.ListenAndServe(addr, nil)
}

func usage(w http.ResponseWriter, _ *http.Request) {
	runtime.GC()
	runtime.GC() // pools take two
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	fds, _ := os.ReadDir("/proc/self/fd")
	fmt.Fprint(w, runtime.NumGoroutine(), len(fds), mem.HeapAlloc>>10)
}

// addWitness adds the check "witnessed", to the service or to one of its peers.
func addWitness(reg *health.Registry, mux *http.ServeMux, client *clientv3.Client, groupOnly bool, peers []string) error {
	fleet, err := witness.NewFleet(reg, witness.Config{Peers: witness.Static(peers...)})
	if err != nil {
		return err
	}
	mux.Handle("/witness", fleet)
	return reg.Register(health.Check{
		Name: "witnessed", Checker: fleet.Guard("etcd", kvstore.New(client, kvstore.Config{})),
		GroupOnly: groupOnly, Grace: grace, Interval: interval, Timeout: timeout + 2*time.Second,
	})
}
