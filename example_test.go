package health_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/health/health"
)

func Example() {
	var cache health.Gate
	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "cache", Checker: &cache}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()
	mux := http.NewServeMux()
	reg.Mount(mux)

	probe := func() {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/readyz", nil))
		fmt.Println(w.Code, w.Body)
	}
	cache.Open()
	probe()
	cache.Shut(errors.New("reloading"))
	probe()
	// Output:
	// 200 ok
	// 503 [-]cache failed: reason withheld
	// readyz check failed
}

// The gate stands for a dependency. Its outage is tolerated for 30 seconds.
func ExampleCheck_grace() {
	var etcd health.Gate
	etcd.Open()
	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "etcd", Checker: &etcd, Grace: 30 * time.Second}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()

	etcd.Shut(errors.New("no route"))
	res, _ := reg.Result("etcd")
	fmt.Println(reg.IsReady(), res.Status, res.GraceEnds.Sub(res.Since))
	// Output: true warn 30s
}

func ExampleDegraded() {
	disk := health.CheckerFunc(func(context.Context) error { return health.Degraded(errors.New("90% full")) })
	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "disk", Checker: disk}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()

	fmt.Println(reg.WaitReady(context.Background()))
	res, _ := reg.Result("disk")
	fmt.Println(res.Status, res.Err)
	// Output:
	// <nil>
	// warn 90% full
}

func ExampleRegistry_Watch() {
	var cache health.Gate
	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "cache", Checker: &cache}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()

	for event := range reg.Watch(context.Background()) {
		fmt.Println(event.Ready, event.Changed[0].Name, event.Changed[0].Status)
		if event.Ready {
			break
		}
		cache.Open()
	}
	// Output:
	// false cache fail
	// true cache pass
}

func ExampleRegistry_Override() {
	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "db", Checker: new(health.Gate)}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()

	for _, vars := range []map[string]string{
		nil,
		{"HEALTH_DB_MODE": "observe"},
		{"HEALTH_DB_MODE": "observe", "HEALTH_MAINTENANCE": "on"},
	} {
		if err := reg.Override(vars); err != nil {
			fmt.Println(err)
		}
		fmt.Println(reg.Err(health.Readiness))
	}
	// Output:
	// db: gate is shut
	// <nil>
	// registry in maintenance
}

func ExampleRegistry_Group() {
	var db, primary health.Gate
	db.Open()
	primary.Shut(errors.New("it is a standby"))
	reg := health.New(health.Config{})
	err := reg.Register(health.Check{Name: "db", Checker: &db}, health.Check{Name: "primary", Checker: &primary, GroupOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	writes, err := reg.Group("writes", "db", "primary") // an http.Handler, too
	if err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()

	fmt.Println(reg.IsReady(), writes.IsReady(), writes.Err())
	// Output: true false primary: it is a standby
}
