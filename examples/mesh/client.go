package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/health/health/grpchealth"
)

const callGap = 20 * time.Millisecond

// A client calls the ready replicas at random, as it would through a Service, and
// never tries again.
type client struct {
	pool    *grpchealth.Pool
	running sync.WaitGroup

	mu     sync.Mutex
	ready  []string
	models []string
	calls  int
	lost   []loss
}

type loss struct {
	began time.Time
	err   error
}

func newClient(models ...string) *client {
	return &client{pool: grpchealth.NewPool(grpc.WithTransportCredentials(insecure.NewCredentials())), models: models}
}

// run makes short calls until ctx ends.
func (c *client) run(ctx context.Context) {
	for tick := time.Tick(callGap); ctx.Err() == nil; <-tick {
		c.mu.Lock()
		addr, model := "", c.models[rand.N(len(c.models))]
		if len(c.ready) > 0 {
			addr = c.ready[rand.N(len(c.ready))]
		}
		c.mu.Unlock()
		c.call(addr, model, tokenGap)
	}
}

// call begins a stream that lasts d. It is lost unless all its tokens arrive.
func (c *client) call(addr, model string, d time.Duration) {
	c.running.Go(func() {
		began := time.Now()
		err := c.receive(addr, model, d)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.calls++; err != nil {
			c.lost = append(c.lost, loss{began, fmt.Errorf("a call for %s at %s: %w", model, addr, err)})
		}
	})
}

func (c *client) receive(addr, model string, d time.Duration) error {
	if addr == "" {
		return errors.New("no replica is ready")
	}
	conn, err := c.pool.Conn(addr)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*d+10*time.Second)
	defer cancel()
	owed := int(d / tokenGap)
	if err = generate(ctx, conn, model, owed, func(string) error { owed--; return nil }); err == nil && owed != 0 {
		err = fmt.Errorf("%d tokens are missing", owed)
	}
	return err
}

func (c *client) sendTo(ready []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ready = ready
}

func (c *client) askFor(models ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.models = models
}

func (c *client) tally() (calls int, lost []loss) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls, c.lost
}
