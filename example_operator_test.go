package health_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/health/health"
)

func ExampleHeartbeat() {
	loop := health.NewHeartbeat(time.Minute)
	loop.Standby() // until this replica leads

	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "loop", Checker: loop, Probes: health.Liveness}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()

	loop.Beat() // on each turn of the leader's loop
	fmt.Println(reg.IsLive())
	loop.Abort(errors.New("lost the lease"))
	fmt.Println(reg.Err(health.Liveness))
	// Output:
	// true
	// loop: the loop has ended: lost the lease
}

// client-go's leader election and informers, as checks. HasSynced stays true
// while the API server is away, so it is good for Startup only.
func Example_clientGo() {
	// Stand-ins for leaderelection.NewLeaderHealthzAdaptor(20*time.Second).Check
	// and informer.HasSynced.
	leaseRenewed := func(*http.Request) error { return nil }
	hasSynced := func() bool { return true }

	reg := health.New(health.Config{})
	err := reg.Register(
		health.Check{Name: "lease", Probes: health.Liveness, Checker: health.CheckerFunc(func(ctx context.Context) error {
			return leaseRenewed(new(http.Request).WithContext(ctx))
		})},
		health.Check{Name: "informers", Probes: health.Startup, Checker: health.CheckerFunc(func(context.Context) error {
			if !hasSynced() {
				return errors.New("not synced yet")
			}
			return nil
		})},
	)
	if err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()
	fmt.Println(reg.WaitReady(context.Background()))
	// Output: <nil>
}

// runnable is a controller-runtime manager.Runnable for a registry.
type runnable struct{ reg *health.Registry }

func (r runnable) Start(ctx context.Context) error {
	r.reg.Start()
	<-ctx.Done()
	r.reg.Close()
	return nil
}

// Without this method, the manager would start the registry only on the leader,
// and standbys would never be ready.
func (runnable) NeedLeaderElection() bool { return false }

// The registry inside controller-runtime:
//
//	mgr.Add(runnable{reg})
//	mgr.AddReadyzCheck("health", readyz)
func Example_controllerRuntime() {
	reg := health.New(health.Config{})
	readyz := func(*http.Request) error {
		if !reg.IsReady() { // not reg.Err: the manager would publish its text
			return errors.New("see the log")
		}
		return nil
	}

	fmt.Println(readyz(nil))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() { _ = runnable{reg}.Start(ctx) }() // as the manager would
	fmt.Println(reg.WaitReady(ctx), readyz(nil))
	// Output:
	// see the log
	// <nil> <nil>
}
