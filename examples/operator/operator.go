package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/health/health"
	"github.com/health/health/examples/internal/demo"
	"github.com/health/health/internal/lab"
)

const maxSilence = 3 * time.Second // in production, some minutes

// An operator is one replica. Only the leader works, and opens the webhook port.
type operator struct {
	name            string
	probes, webhook string // addresses
	session         *concurrency.Session
	loop            *health.Heartbeat
	kill            context.CancelFunc

	leads atomic.Bool
	hang  chan struct{} // close it to make the loop hang
}

func startOperator(ctx context.Context, name string, client *clientv3.Client) (_ *operator, err error) {
	o := &operator{name: name, loop: health.NewHeartbeat(maxSilence), hang: make(chan struct{})}
	ctx, o.kill = context.WithCancel(ctx)
	o.loop.Standby() // no beat is due before we lead

	reg := health.New(health.Config{Logger: slog.New(slog.DiscardHandler)})
	err = reg.Register(health.Check{Name: "loop", Checker: o.loop, Probes: health.Liveness, Interval: 100 * time.Millisecond})
	if err != nil {
		return nil, err
	}
	reg.Start() // before the election: standbys must answer too
	context.AfterFunc(ctx, reg.Close)
	mux := http.NewServeMux()
	reg.Mount(mux)
	mux.HandleFunc("/naive", func(http.ResponseWriter, *http.Request) {}) // always 200
	if o.probes, err = demo.Serve(ctx, mux); err != nil {
		return nil, err
	}

	if o.webhook, err = lab.FreeAddr(); err != nil {
		return nil, err
	}
	if o.session, err = concurrency.NewSession(client, concurrency.WithTTL(15)); err != nil {
		return nil, err
	}
	go func() {
		// However the loop ends, the process would stay. This makes it known.
		o.loop.Abort(o.lead(ctx))
	}()
	return o, nil
}

func (o *operator) lead(ctx context.Context) error {
	if err := concurrency.NewElection(o.session, "/operator").Campaign(ctx, o.name); err != nil {
		return err
	}
	webhook, err := net.Listen("tcp", o.webhook)
	if err != nil {
		return err
	}
	defer webhook.Close()
	o.leads.Store(true)
	defer o.leads.Store(false)

	for work := time.Tick(100 * time.Millisecond); ; {
		o.loop.Beat()
		select {
		case <-work: // reconcile something
		case <-o.hang:
			<-ctx.Done()
		case <-o.session.Done():
			return errors.New("lost the lease")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
