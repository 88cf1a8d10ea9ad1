package service_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/service"
)

// A service with one dependency serves a request and a probe, and shuts down.
func Example() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background()) // In a program, use signal.NotifyContext.
	defer stop()
	app := http.NewServeMux()
	app.HandleFunc("GET /catalog", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "apples and pears") })

	svc := service.New(service.Config{
		Name:   "shop",
		Health: health.Config{Logger: slog.New(slog.DiscardHandler)},

		// Only this example needs these two: it takes any free port, and has no balancer to wait for.
		Listen: func(string) (net.Listener, error) { return listener, nil },
		Drain:  drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond},
	})
	svc.Needs("db", health.CheckerFunc(func(context.Context) error { return nil }))

	go func() {
		defer stop()
		if svc.Registry().WaitReady(ctx) == nil {
			show("http://" + listener.Addr().String() + "/catalog")
			show("http://" + listener.Addr().String() + "/readyz?verbose")
		}
	}()
	fmt.Println("Run returns", svc.Run(ctx, &http.Server{Addr: listener.Addr().String(), Handler: app}))
	// Output:
	// apples and pears
	// [+]db ok
	// [+]traffic ok
	// readyz check passed
	// Run returns <nil>
}

func show(url string) {
	resp, err := http.Get(url)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Print(string(body))
}

// Run returns every mistake in the wiring before it opens a port.
func ExampleService_Run_mistake() {
	svc := service.New(service.Config{Name: "shop"})
	svc.Needs("db", health.CheckerFunc(func(context.Context) error { return nil }))
	svc.Loop("sweep", func(context.Context) error { return nil }, "database")
	fmt.Println(svc.Run(context.Background(), &http.Server{Addr: "127.0.0.1:0"}))
	// Output: service: the loop "sweep" needs "database", which is no check
}
