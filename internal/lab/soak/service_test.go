//go:build linux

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
		health.Check{Name: "loop", Checker: loop, Probes: health.Liveness, Grace: grace, Interval: interval})
	if err != nil {
		return err
	}
	reg.Start()
	reg.Mount(http.DefaultServeMux)
	http.HandleFunc("/usage", func(w http.ResponseWriter, _ *http.Request) {
		runtime.GC()
		runtime.GC() // pools take two
		var mem runtime.MemStats
		runtime.ReadMemStats(&mem)
		fds, _ := os.ReadDir("/proc/self/fd")
		fmt.Fprint(w, runtime.NumGoroutine(), len(fds), mem.HeapAlloc>>10)
	})
	return http.ListenAndServe(addr, nil)
}
