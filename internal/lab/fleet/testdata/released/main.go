// This replica is built from the last release's source. Its arguments are its
// address and the URLs of its peers.
package main

import (
	"log"
	"net/http"
	"os"
	"time"

	"github.com/health/health"
	"github.com/health/health/witness"
)

func main() {
	var etcd health.Gate
	etcd.Open()
	reg := health.New(health.Config{ShowErrors: func(*http.Request) bool { return true }})
	w, err := witness.NewFleet(reg, witness.Config{Name: "app", Peers: witness.Static(os.Args[2:]...), SettleAfter: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	if err := reg.Register(health.Check{Name: "etcd", Checker: w.Guard("etcd", &etcd), Interval: 100 * time.Millisecond}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	reg.Mount(http.DefaultServeMux)
	http.Handle("/witness", w)
	http.HandleFunc("/cut", func(http.ResponseWriter, *http.Request) { etcd.Shut(nil) })
	http.HandleFunc("/heal", func(http.ResponseWriter, *http.Request) { etcd.Open() })
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
