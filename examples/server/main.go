// Server is a service to copy: probes, metrics, gRPC health, an application
// route, and a shutdown that drops no request. It needs nothing else to run.
//
//	go run ./examples/server -http 127.0.0.1:8080 -grpc 127.0.0.1:9090 [-etcd 127.0.0.1:2379]
//
// With HEALTH_DIRS=DIR, "echo true > DIR/HEALTH_MAINTENANCE" takes it out of service, and
// "echo observe > DIR/HEALTH_ETCD_MODE" stops it enforcing that check.
//
// If ERROR_TOKEN is set, a request with "Authorization: Bearer <token>" sees the
// checks' error text. deploy.yaml sets the variables for a fleet.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/health/health/httpprobe"
	"github.com/health/health/service"
)

type options struct {
	httpAddr, grpcAddr string
	etcd               []string
	token              string
}

var config = service.Config{Name: "server"}

func main() {
	if err := run(os.Args[1:]); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "server:", err)
		os.Exit(1) // never 2, which Docker's HEALTHCHECK reserves
	}
}

func run(args []string) error {
	opts := options{token: strings.TrimSpace(os.Getenv("ERROR_TOKEN"))}
	flags := flag.NewFlagSet("server", flag.ContinueOnError)
	flags.StringVar(&opts.httpAddr, "http", "127.0.0.1:8080", "`host:port` for HTTP")
	flags.StringVar(&opts.grpcAddr, "grpc", "127.0.0.1:9090", "`host:port` for gRPC")
	etcd := flags.String("etcd", "", "etcd `endpoints` to check, separated by commas")
	healthcheck := flags.Bool("healthcheck", false, "probe the server at HEALTH_PROBE_ADDR or -http, and exit with 0 if it is ready, else 1")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if *healthcheck {
		return probe(cmp.Or(os.Getenv("HEALTH_PROBE_ADDR"), opts.httpAddr), opts.token)
	}
	opts.etcd = strings.Fields(strings.ReplaceAll(*etcd, ",", " "))

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	return serve(ctx, config, opts)
}

// probe returns the lines of the answer that hold the server back. Docker keeps
// them, for "docker inspect".
func probe(addr, token string) error {
	if !strings.Contains(addr, ":") { // HEALTH_PROBE_ADDR may be a bare port.
		addr = ":" + addr
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return err
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	return httpprobe.New("http://"+net.JoinHostPort(host, port)+"/readyz", httpprobe.Config{
		Header:   http.Header{"Authorization": {"Bearer " + token}},
		Statuses: []int{http.StatusOK, http.StatusServiceUnavailable},
		Judge:    whyUnready,
	}).Check(ctx)
}

func whyUnready(resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	why := "not ready"
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "[-]") {
			why += "\n" + lines.Text()
		}
	}
	return errors.New(why)
}
