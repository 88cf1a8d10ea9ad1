// Router measures the time to the first request for a new pod, under three
// policies. It ends by itself.
//
// The pod is real but its slowness is staged: it takes 150ms to answer a probe,
// as one that is busy starting may. Kubernetes is played by a timer.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/health/health/backends"
	"github.com/health/health/examples/internal/demo"
)

var (
	// Mesh detection is what makes a router probe a pod that is already ready.
	probing  = backends.Config{Mesh: backends.MeshAuto}
	trusting = backends.Config{}
	waiting  = backends.Config{NoEarlyAdmission: true}
)

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer) error {
	slowProbe := func() { time.Sleep(150 * time.Millisecond) }
	for _, c := range []struct {
		situation, policy string
		cfg               backends.Config
		readyIn           time.Duration
	}{
		{`Kubernetes already says "ready":`, "probe it anyway", probing, 0},
		{"", "trust Kubernetes", trusting, 0},
		{"The pod is up, and Kubernetes will say so in 1s:", "wait for Kubernetes", waiting, time.Second},
		{"", "probe, and admit it early", trusting, time.Second},
	} {
		if c.situation != "" {
			fmt.Fprintln(out, c.situation)
		}
		began := time.Now()
		if err := firstRequest(ctx, c.cfg, c.readyIn, slowProbe); err != nil {
			return err
		}
		fmt.Fprintf(out, "  %-26s first request after %4d ms\n", c.policy, time.Since(began).Milliseconds())
	}
	return nil
}

// firstRequest starts a pod, which calls onProbe before it answers a probe, and
// routes one request to it.
func firstRequest(ctx context.Context, cfg backends.Config, readyIn time.Duration, onProbe func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pod, err := demo.Serve(ctx, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/readyz" {
			onProbe()
		} else if req.URL.Path != "/" {
			http.NotFound(w, req)
		}
	}))
	if err != nil {
		return err
	}
	cfg.Service = pod // a Service with one pod leads to the same place
	set, err := backends.New(cfg)
	if err != nil {
		return err
	}
	defer set.Close()

	if readyIn > 0 {
		if err := set.Update(nil, []string{pod}); err != nil {
			return err
		}
	}
	kubernetes := time.After(readyIn)
	pods := set.Snapshot()
	for ; pods.Len() == 0; pods = set.Snapshot() {
		select {
		case <-pods.Changed():
		case <-kubernetes:
			if err := set.Update([]string{pod}, nil); err != nil {
				return err
			}
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), set.Check(ctx))
		}
	}
	if status := demo.Status(ctx, "http://"+pods.At(0)); status != http.StatusOK {
		return fmt.Errorf("the first request got status %d", status)
	}
	return nil
}
