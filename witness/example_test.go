package witness_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/health/health"
	"github.com/health/health/witness"
)

func Example() {
	var etcd health.Gate // stands for the dependency of both replicas
	etcd.Open()
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	defer server.Close()

	cfg := witness.Config{Name: "router", Peers: witness.Static(server.URL+"/a", server.URL+"/b")}
	a, b := witness.New(&etcd, cfg), witness.New(&etcd, cfg)
	mux.Handle("/a", a)
	mux.Handle("/b", b)

	// A registry would make these calls.
	ctx := context.Background()
	fmt.Println(a.Check(ctx), b.Check(ctx))
	etcd.Shut(errors.New("no quorum"))
	_ = a.Check(ctx)
	err := b.Check(ctx)
	fmt.Println(err)
	fmt.Println("still serving:", health.IsDegraded(err))
	// Output:
	// <nil> <nil>
	// shared outage: 0 of 1 peers pass: no quorum
	// still serving: true
}
