// Systemd is a service for a unit of Type=notify; see health-example.service. It
// is ready while its upstream accepts connections, and live while its loop turns.
//
//	go run ./examples/systemd -upstream 127.0.0.1:9000
//	curl '127.0.0.1:8080/readyz?verbose'
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/health/health"
	"github.com/health/health/systemd"
	"github.com/health/health/tcpprobe"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "address to listen on")
	upstream := flag.String("upstream", "127.0.0.1:9000", "address that must accept connections")
	flag.Parse()
	if err := run(*addr, *upstream); err != nil {
		log.Fatal(err)
	}
}

func run(addr, upstream string) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()

	reg := health.New(health.Config{})
	loop := health.NewHeartbeat(15 * time.Second)
	err := reg.Register(
		health.Check{Name: "upstream", Checker: tcpprobe.New(upstream, tcpprobe.Config{})},
		health.Check{Name: "loop", Checker: loop, Probes: health.Liveness},
	)
	if err != nil {
		return err
	}
	stop, err := systemd.Notify(reg)
	if err != nil {
		return err
	}
	defer stop()
	defer reg.Close()

	// Listen before Start: units that wait for this one start as soon as it is ready.
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	reg.Mount(http.DefaultServeMux)
	failed := make(chan error, 1)
	go func() { failed <- http.Serve(listener, nil) }()
	reg.Start()

	for work := time.Tick(time.Second); ; {
		select {
		case <-work:
			loop.Beat()
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}
