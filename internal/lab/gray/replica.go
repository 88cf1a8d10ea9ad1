package gray

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/health/health"
	"github.com/health/health/grpchealth"
	"github.com/health/health/service"
)

// This file runs the application, with this library or without it.

// A port is one of those that each replica has.
type port int

const (
	httpPort port = iota
	grpcPort
	probePort
	portCount
)

const (
	// preStopSleep is how long a replica without this library goes on serving after the signal.
	preStopSleep = 5 * time.Second

	// connectionsToBackEnds is how many each front end keeps.
	connectionsToBackEnds = keptConnections / replicas

	maintenanceFile = "HEALTH_MAINTENANCE"
)

// A Spec tells a replica what it is.
type Spec struct {
	Name       string
	Column     string
	Addrs      [portCount]string
	Env        map[string]string
	PodDir     string // This stands for the downward API's volume.
	Fault      Fault  // The replica has this from its start.
	OneAtATime bool

	// BackEnds makes it a front end. It holds the address of their Service, or of each of
	// them if the column balances in the client.
	BackEnds []string
}

// A Replica is the program that runs in a pod.
type Replica struct {
	Spec      Spec
	Column    Column
	Listeners []net.Listener // These are in the order of Spec.Addrs.
	Dial      DialFunc
	Logger    *slog.Logger
	Faults    <-chan Fault
}

// Run serves until ctx ends, and then shuts down gracefully.
func (r Replica) Run(ctx context.Context) error {
	a := &app{spec: r.Spec}
	a.fault.Store(&r.Spec.Fault)
	go func() {
		for fault := range r.Faults {
			a.fault.Store(&fault)
		}
	}()
	defer func() {
		for _, conn := range a.backEnds {
			_ = conn.Close() // It fails only if it is closed already.
		}
	}()
	if err := r.connectToBackEnds(a); err != nil {
		return err
	}
	if r.Column.UsesService {
		return r.runService(ctx, a)
	}
	return r.runPlain(ctx, a)
}

func (r Replica) connectToBackEnds(a *app) error {
	if len(r.Spec.BackEnds) == 0 {
		return nil
	}
	if r.Column.ServiceConfig != "" {
		conn, _, err := newBalancingChannel(r.Dial, r.Column.ServiceConfig, r.Spec.BackEnds)
		if err != nil {
			return err
		}
		a.backEnds = append(a.backEnds, conn)
		return nil
	}
	for range connectionsToBackEnds {
		conn, err := newChannel(r.Dial, "passthrough:///"+r.Spec.BackEnds[0])
		if err != nil {
			return err
		}
		conn.Connect()
		a.backEnds = append(a.backEnds, conn)
	}
	return nil
}

// runService leaves every setting at its default. What it does set only connects the replica to its world.
func (r Replica) runService(ctx context.Context, a *app) error {
	peers := &http.Transport{DialContext: r.Dial.forHTTP}
	defer peers.CloseIdleConnections()
	cfg := service.Config{Name: "shop", Health: health.Config{Env: r.Spec.Env, Logger: r.Logger}, Listen: r.listen}
	cfg.Witness.Client = &http.Client{Transport: peers}

	svc := service.New(cfg)
	if len(a.backEnds) == 0 {
		svc.Needs("db", health.CheckerFunc(a.pingDatabase))
	}
	a.register(grpchealth.Join(svc, r.Spec.Addrs[grpcPort], grpchealth.ServerConfig{}))
	return svc.Run(ctx, a.httpServer())
}

func (r Replica) listen(addr string) (net.Listener, error) {
	i := slices.Index(r.Spec.Addrs[:], addr)
	if i < 0 {
		return nil, fmt.Errorf("the pod has no port at %q", addr)
	}
	return r.Listeners[i], nil
}

// runPlain is a careful service without this library. It has a switch for maintenance, sleeps
// before it stops, and lets its requests finish.
func (r Replica) runPlain(ctx context.Context, a *app) error {
	var readiness http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	if r.Column.Readiness != nil {
		readiness = r.Column.Readiness(a.pingDatabase)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/startupz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, req *http.Request) {
		if _, err := os.Stat(filepath.Join(r.Spec.PodDir, maintenanceFile)); err == nil {
			http.Error(w, "in maintenance", http.StatusServiceUnavailable)
			return
		}
		readiness.ServeHTTP(w, req)
	})
	probes, web, calls := &http.Server{Handler: mux}, a.httpServer(), grpc.NewServer()
	a.register(calls)

	ended := make(chan error, portCount)
	go func() { ended <- probes.Serve(r.Listeners[probePort]) }()
	go func() { ended <- web.Serve(r.Listeners[httpPort]) }()
	go func() { ended <- calls.Serve(r.Listeners[grpcPort]) }()
	var cause error
	select {
	case cause = <-ended:
	case <-ctx.Done():
		time.Sleep(preStopSleep)
	}
	limit, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	calls.GracefulStop()
	return errors.Join(cause, web.Shutdown(limit), probes.Close())
}
