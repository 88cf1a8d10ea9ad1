// Mesh runs three replicas that register in etcd, cache one another's records, and
// forward gRPC calls to whoever holds a model. It puts them through outages, a restart
// and a kill, and prints their verdicts beside the calls that a steady client has lost.
// It needs nothing but Go: etcd runs inside it.
//
// It ends within a minute, with exit status 0 only if every answer was right and
// nothing but the kill lost a call. replica.go is the part to copy.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/health/health/internal/lab"
)

type options struct {
	endpoints string
	keep      bool
	limit     time.Duration // for the scenes
}

func main() {
	beReplica()
	opts := options{limit: 55 * time.Second}
	flag.StringVar(&opts.endpoints, "endpoints", "", "use your own etcd, at these comma-separated `host:port`s; it gets three keys under /health-mesh-demo/, which expire, and is never stopped")
	flag.BoolVar(&opts.keep, "keep", false, "stay up afterwards, for curl, until interrupted")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, opts)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mesh:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, opts options) error {
	show, cancel := context.WithTimeoutCause(ctx, opts.limit, errors.New("out of time"))
	defer cancel()

	endpoints, err := parseEndpoints(opts.endpoints)
	if err != nil {
		return err
	}
	var cluster *lab.Cluster // nil with the user's own etcd
	if endpoints == nil {
		fmt.Fprintln(out, "Starting etcd with three members...")
		if cluster, err = lab.StartCluster(lab.Options{Members: 3}); err != nil {
			return err
		}
		defer cluster.Close()
		endpoints = cluster.Endpoints()
	}
	fmt.Fprintf(out, "\nEach replica tolerates losing etcd for %v. A cell is its answer to GET /readyz.\n\n", grace)
	s := newStage(show, out, endpoints, cluster)
	defer s.close()
	s.blink()
	s.cutOff()
	s.outage()
	s.deletion()
	s.rollingRestart(2*time.Second, s.c)
	s.kill()
	if err := s.finish(); err != nil {
		return fmt.Errorf("%w\n%s", err, s.logs())
	}
	calls, lost := s.client.tally()
	fmt.Fprintf(out, "\nEvery answer was as promised. Of %d calls, the kill lost %d, and nothing else lost any.\n", calls, len(lost))
	if opts.keep {
		fmt.Fprintln(out, "\nStill serving; Ctrl-C ends it.")
		for _, r := range s.replicas() {
			fmt.Fprintf(out, "  curl 'http://%s/readyz?verbose'   # %s\n", r.settings.HTTP, r.name)
		}
		<-ctx.Done()
	}
	return nil
}

func parseEndpoints(list string) (endpoints []string, _ error) {
	for _, e := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }) {
		addr := strings.TrimSuffix(strings.TrimPrefix(e, "http://"), "/")
		if _, _, err := net.SplitHostPort(addr); err != nil || strings.Contains(addr, "/") {
			return nil, fmt.Errorf("endpoint %q is not host:port; this demo speaks no TLS", e)
		}
		endpoints = append(endpoints, addr)
	}
	return endpoints, nil
}
