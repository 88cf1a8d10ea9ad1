// Mesh shows three replicas riding out a short etcd outage, and one of them
// leaving service in a long one. Then it shows how a witness keeps all of them
// serving when etcd is down for everyone. It needs nothing but Go: etcd runs
// inside it.
//
// It ends within a minute, with exit status 0 only if every answer was right.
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
	limit     time.Duration // for the acts
}

func main() {
	opts := options{limit: 55 * time.Second}
	flag.StringVar(&opts.endpoints, "endpoints", "", "use your own etcd, at these comma-separated `host:port`s; it is only read, and never stopped")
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
	var replicas []*replica
	for _, name := range []string{"a", "b", "c"} {
		r, err := newReplica(name, endpoints)
		if err != nil {
			return fmt.Errorf("replica %s: %w", name, err)
		}
		defer r.close()
		replicas = append(replicas, r)
	}

	if err := actOne(show, out, replicas); err != nil {
		return err
	}
	if err := actTwo(show, out, replicas, cluster); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nEvery answer was as promised.")
	if opts.keep {
		printURLs(out, replicas)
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

func printURLs(out io.Writer, replicas []*replica) {
	fmt.Fprintln(out, "\nStill serving; Ctrl-C ends it.")
	for _, r := range replicas {
		fmt.Fprintf(out, "\nreplica %s\n", r.name)
		for _, s := range r.services {
			fmt.Fprintf(out, "  curl '%s/readyz?verbose'   # %s\n", s.url, s.setup)
		}
		fmt.Fprintf(out, "  curl -X POST %s/cut        # or /heal\n", r.services[0].url)
	}
}
