package brokers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/service"
	"github.com/health/health/witness"
)

const replicas = 3

// patience is how long to wait for something that is sure to happen.
const patience = 90 * time.Second

// A Stage is what a scene is played on.
type Stage struct {
	Broker Broker
	Limits Limits
	Ports  Ports
	Log    io.Writer

	// Plain has the replicas run their sessions themselves, and begin one again a second after it fails.
	Plain bool

	// Variables are those of each replica.
	Variables map[string]string
}

type fleet struct {
	Stage
	store    store
	addrs    [replicas]string
	members  [replicas]*member
	sessions atomic.Int64
	sent     atomic.Int64
	result   Result
}

type member struct {
	client Client
	reg    *health.Registry
	stop   func() error
}

func (f *fleet) start(i int) error {
	client, err := f.Broker.Connect(f.store.handlerFor(i))
	if err != nil {
		return err
	}
	var peers []string
	for _, addr := range f.addrs {
		peers = append(peers, "http://"+addr+"/witness")
	}
	svc := service.New(service.Config{
		Health:  health.Config{Env: f.Variables, Logger: slog.New(slog.NewTextHandler(f.Log, nil)).With("replica", i)},
		Witness: witness.Config{Peers: witness.Static(peers...)},
	})
	svc.Needs("store", &f.store)
	session := func(ctx context.Context, work *service.Work) error {
		f.sessions.Add(1)
		return client.Session(ctx, work)
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	if f.Plain {
		running.Go(func() {
			for session(ctx, nil) != nil && sleep(ctx, time.Second) {
				continue
			}
		})
	} else {
		svc.Consume("orders", session, "store")
	}
	var runErr error
	running.Go(func() { runErr = svc.Run(ctx, &http.Server{Addr: f.addrs[i], ReadHeaderTimeout: time.Minute}) })
	f.members[i] = &member{client: client, reg: svc.Registry(), stop: sync.OnceValue(func() error {
		cancel()
		running.Wait()
		client.Close()
		return runErr
	})}
	return await(fmt.Sprint("replica ", i, " is ready"), svc.Registry().IsReady)
}

// stopAll ignores the replicas' errors, since a scene may have left one of them not live.
func (f *fleet) stopAll() {
	var stopping sync.WaitGroup
	for _, m := range f.members {
		if m != nil {
			stopping.Go(func() { _ = m.stop() })
		}
	}
	stopping.Wait()
}

// reason returns that of the first replica's consumer.
func (f *fleet) reason() string {
	res, _ := f.members[0].reg.Result("orders")
	return res.Reason
}

// publish sends the next message, and tries again while the broker is down.
func (f *fleet) publish() error {
	body := fmt.Append(nil, f.sent.Load())
	var err error
	gaveUp := await("the broker takes a message", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		err = f.Broker.Publish(ctx, body)
		return err == nil
	})
	f.sent.Add(1)
	return errors.Join(gaveUp, err)
}

// awaitEnd returns when every good message has been handled, or no more can come.
func (f *fleet) awaitEnd() {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		_, missing := f.store.tally(int(f.sent.Load()))
		f.store.mu.Lock()
		quietFor := min(time.Since(f.store.latest), time.Since(began))
		f.store.mu.Unlock()
		if missing == 0 || quietFor > f.Limits.Deadline+10*time.Second {
			return
		}
	}
}

func await(what string, cond func() bool) error {
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %v waiting until %s", patience, what)
		}
	}
	return nil
}
