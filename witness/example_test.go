package witness_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/health/health"
	"github.com/health/health/witness"
)

func Example() {
	var etcd health.Gate // stands for the dependency of both replicas
	etcd.Open()
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	defer server.Close()

	var replicas []*health.Registry
	for _, path := range []string{"/a", "/b"} {
		reg := health.New(health.Config{})
		fleet, err := witness.NewFleet(reg, witness.Config{Name: "router", Peers: witness.Static(server.URL+"/a", server.URL+"/b")})
		if err == nil {
			mux.Handle(path, fleet)
			err = reg.Register(health.Check{Name: "etcd", Checker: fleet.Guard("etcd", &etcd), Interval: 10 * time.Millisecond})
		}
		if err != nil {
			fmt.Println(err)
			return
		}
		reg.Start()
		_ = reg.WaitReady(context.Background())
		replicas = append(replicas, reg)
	}

	etcd.Shut(errors.New("no quorum"))
	for _, reg := range replicas {
		var res health.Result
		for !errors.Is(res.Err, witness.ErrSharedOutage) {
			_ = reg.Refresh(context.Background())
			res, _ = reg.Result("etcd")
		}
		fmt.Println(reg.IsReady(), res.Err)
	}
	for _, reg := range replicas {
		reg.Close()
	}
	// Output:
	// true shared outage: 0 of 1 peers pass: no quorum
	// true shared outage: 0 of 1 peers pass: no quorum
}
