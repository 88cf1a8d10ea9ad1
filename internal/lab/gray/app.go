package gray

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// This file is the application, which is the same in every column.

const (
	ordersRoute  = "/shop.Shop/Orders" // This route needs the database.
	catalogRoute = "/shop.Shop/Catalog"

	// replicaHeader names the replica that has answered.
	replicaHeader = "replica"

	// longestQueue is the wait for a worker beyond which a request is refused.
	longestQueue = 500 * time.Millisecond
)

// A Fault is what is wrong with a replica. The zero value means nothing.
type Fault struct {
	FailShare  float64 // This share of the requests fails.
	Slowdown   int     // The handler takes this many times longer.
	Hangs      bool    // The handler returns only when its client has given up.
	NoDatabase bool
}

type app struct {
	spec     Spec
	fault    atomic.Pointer[Fault]
	backEnds []*grpc.ClientConn // Only a front end has these.

	mu         sync.Mutex
	workerFree time.Time // The one worker has then done all that is queued.
}

func (a *app) pingDatabase(context.Context) error {
	if a.fault.Load().NoDatabase {
		return errors.New("the database refuses connections")
	}
	return nil
}

// handle serves one request. Its errors are those of gRPC.
func (a *app) handle(ctx context.Context, route string) error {
	if len(a.backEnds) > 0 {
		return a.backEnds[rand.N(len(a.backEnds))].Invoke(ctx, route, &emptypb.Empty{}, &emptypb.Empty{})
	}
	fault := a.fault.Load()
	if fault.Hangs {
		<-ctx.Done()
		return status.FromContextError(ctx.Err()).Err()
	}
	if route == ordersRoute {
		if err := a.pingDatabase(ctx); err != nil {
			return status.Error(codes.Internal, err.Error())
		}
	}
	done, accepted := a.schedule(handlerTime * time.Duration(max(fault.Slowdown, 1)))
	if !accepted {
		return status.Error(codes.Unavailable, "the queue is full")
	}
	if !sleep(ctx, time.Until(done)) {
		return status.FromContextError(ctx.Err()).Err()
	}
	if rand.Float64() < fault.FailShare {
		return status.Error(codes.Internal, "broken")
	}
	return nil
}

// schedule returns when a piece of work will be done. The worker is a timetable and not a
// goroutine, so that the capacity is exact however busy the machine is.
func (a *app) schedule(work time.Duration) (done time.Time, accepted bool) {
	now := time.Now()
	if !a.spec.OneAtATime {
		return now.Add(work), true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	wait := max(a.workerFree.Sub(now), 0)
	if wait > longestQueue {
		return time.Time{}, false
	}
	a.workerFree = now.Add(wait + work)
	return a.workerFree, true
}

func (a *app) httpServer() *http.Server {
	mux := http.NewServeMux()
	for _, route := range []string{ordersRoute, catalogRoute} {
		mux.HandleFunc("POST "+route, func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body) // A client that fails to send it has counted the loss.
			w.Header().Set(replicaHeader, a.spec.Name)
			err := a.handle(req.Context(), route)
			if status.Code(err) == codes.Unavailable {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{Addr: a.spec.Addrs[httpPort], Handler: mux, Protocols: &protocols}
}

// register does what generated code would.
func (a *app) register(server *grpc.Server) {
	desc := grpc.ServiceDesc{ServiceName: "shop.Shop"}
	for _, route := range []string{ordersRoute, catalogRoute} {
		handle := func(ctx context.Context, _ any) (any, error) { // The signatures here are gRPC's.
			_ = grpc.SetTrailer(ctx, metadata.Pairs(replicaHeader, a.spec.Name)) // It fails only if the call has ended.
			return &emptypb.Empty{}, a.handle(ctx, route)
		}
		desc.Methods = append(desc.Methods, grpc.MethodDesc{
			MethodName: strings.TrimPrefix(route, "/shop.Shop/"),
			Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
				var req emptypb.Empty
				if err := decode(&req); err != nil {
					return nil, err
				}
				if intercept == nil {
					return handle(ctx, &req)
				}
				return intercept(ctx, &req, &grpc.UnaryServerInfo{FullMethod: route}, handle)
			},
		})
	}
	server.RegisterService(&desc, nil)
}

// sleep reports whether all of the time has passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
