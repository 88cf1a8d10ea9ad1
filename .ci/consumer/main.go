// This program uses the library as a stranger would, through one grace window.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/health/health"
)

func main() {
	const grace = 2 * time.Second // HEALTH_DB_GRACE sets it
	var down atomic.Bool
	reg := health.New(health.Config{})
	err := reg.Register(health.Check{
		Name: "db", Flag: "DB_READINESS", Interval: 50 * time.Millisecond,
		Checker: health.CheckerFunc(func(context.Context) error {
			if down.Load() {
				return errors.New("down")
			}
			return nil
		}),
	})
	if err != nil {
		log.Fatal(err)
	}
	reg.Start()
	server := httptest.NewServer(reg.ReadyHandler())

	await := func(status int) {
		for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
			resp, err := http.Get(server.URL)
			if err != nil {
				log.Fatal(err)
			}
			if _ = resp.Body.Close(); resp.StatusCode == status {
				return
			}
		}
		log.Fatal("never saw status ", status)
	}
	await(http.StatusOK)
	lost := time.Now()
	down.Store(true)
	await(http.StatusServiceUnavailable)
	tolerated := time.Since(lost)
	if tolerated < grace {
		log.Fatal("unready after only ", tolerated)
	}
	down.Store(false)
	await(http.StatusOK)
	fmt.Println("ready, unready after", tolerated.Round(100*time.Millisecond), "and ready again")
}
