package health_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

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
