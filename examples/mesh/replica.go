package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
	"github.com/health/health/witness"
)

// These are short so that the demo is. In production, keep the default interval
// and timeout.
const (
	grace    = 5 * time.Second
	interval = 250 * time.Millisecond
	timeout  = time.Second
)

// A setup is one way to configure the service.
type setup string

const (
	flagOn    setup = "KV_READINESS=on"
	flagOff   setup = "KV_READINESS=off"
	witnessed setup = "KV_READINESS=on, with witness"
)

// A replica has its own etcd client, over a link that can be cut. It runs the
// service once for each setup, so that they can be compared in the same outage.
type replica struct {
	name     string
	link     lab.Link
	client   *clientv3.Client
	services []*service
}

type service struct {
	setup  setup
	url    string
	reg    *health.Registry
	server *http.Server
}

func newReplica(name string, endpoints []string) (_ *replica, err error) {
	r := &replica{name: name}
	defer func() {
		if err != nil {
			r.close()
		}
	}()
	if r.link, err = lab.NewLink(endpoints); err != nil {
		return nil, err
	}
	if r.client, err = clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: r.link.Addrs(), Logger: zap.NewNop()})); err != nil {
		return nil, err
	}
	for _, setup := range []setup{flagOn, flagOff} {
		l, err := lab.Listen()
		if err != nil {
			return nil, err
		}
		if err := r.serve(setup, nil, l); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// addWitnesses gives each replica a service whose check is wrapped in a witness.
func addWitnesses(ctx context.Context, replicas []*replica) error {
	var urls []string
	listeners := make([]net.Listener, len(replicas))
	for i := range replicas {
		var err error
		if listeners[i], err = lab.Listen(); err != nil {
			return err
		}
		urls = append(urls, "http://"+listeners[i].Addr().String()+"/witness")
	}
	for i, r := range replicas {
		if err := r.serve(witnessed, witness.Static(urls...), listeners[i]); err != nil {
			return err
		}
	}
	return start(ctx, replicas)
}

// start starts the services that are new, and waits until all are ready.
func start(ctx context.Context, replicas []*replica) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	for _, r := range replicas {
		for _, s := range r.services {
			s.reg.Start()
			if err := s.reg.WaitReady(ctx); err != nil {
				return fmt.Errorf("replica %s: %w", r.name, err)
			}
		}
	}
	return nil
}

// serve adds a service, which has a witness unless peers is nil.
func (r *replica) serve(setup setup, peers witness.Peers, l net.Listener) error {
	env := map[string]string{"KV_READINESS": "on"}
	if setup == flagOff {
		env["KV_READINESS"] = "off"
	}
	reg := health.New(health.Config{
		Env:        env,
		Logger:     slog.New(slog.DiscardHandler),
		ShowErrors: func(*http.Request) bool { return true }, // it listens on loopback only
	})
	mux := http.NewServeMux()
	var etcd health.Checker = kvstore.New(r.client, kvstore.Config{})
	if peers != nil {
		fleet, err := witness.NewFleet(reg, witness.Config{Name: "mesh", Peers: peers})
		if err != nil {
			return err
		}
		mux.Handle("/witness", fleet)
		etcd = fleet.Guard("etcd", etcd)
	}
	err := reg.Register(health.Check{
		Name: "etcd", Checker: etcd, Flag: "KV_READINESS",
		Grace: grace, Interval: interval, Timeout: timeout,
	})
	if err != nil {
		return err
	}
	reg.Mount(mux)
	mux.HandleFunc("POST /cut", func(http.ResponseWriter, *http.Request) { r.link.Blackhole() })
	mux.HandleFunc("POST /heal", func(w http.ResponseWriter, _ *http.Request) {
		if err := r.link.Heal(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	s := &service{setup, "http://" + l.Addr().String(), reg, &http.Server{Handler: mux}}
	r.services = append(r.services, s)
	go func() { _ = s.server.Serve(l) }() // a failure shows in the next probe
	return nil
}

func (r *replica) close() {
	for _, s := range r.services {
		s.reg.Close()
		_ = s.server.Close()
	}
	if r.client != nil {
		_ = r.client.Close()
	}
	r.link.Close()
}
