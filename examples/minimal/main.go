// Minimal is a service whose readiness follows etcd.
//
//	KV_READINESS=on go run ./examples/minimal -etcd 127.0.0.1:2379
//	curl '127.0.0.1:8080/readyz?verbose'
package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/kvstore"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	etcd := flag.String("etcd", "127.0.0.1:2379", "etcd endpoint")
	flag.Parse()

	client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: []string{*etcd}}))
	if err != nil {
		log.Fatal(err)
	}
	reg := health.New(health.Config{})
	err = reg.Register(health.Check{
		Name:    "etcd",
		Checker: kvstore.New(client, kvstore.Config{}),
		Grace:   30 * time.Second, // tolerate losing etcd for this long
		Flag:    "KV_READINESS",   // until this is on, only report
	})
	if err != nil {
		log.Fatal(err)
	}
	reg.Start()
	reg.Mount(http.DefaultServeMux)
	log.Fatal(http.ListenAndServe(*addr, nil))
}
