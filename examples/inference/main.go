// Inference is a model server that speaks the Open Inference Protocol, and takes
// about two seconds to load a model named iris. It serves until interrupted.
//
//	go run ./examples/inference -addr 127.0.0.1:8000
//	curl 127.0.0.1:8000/v2/models/iris/ready
//	curl 127.0.0.1:8000/v2/models/iris/infer \
//	  -d '{"inputs":[{"name":"flowers","datatype":"FP32","shape":[1,4],"data":[5.1,3.5,1.4,0.2]}]}'
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/health/health"
	"github.com/health/health/inference"
)

var iris = inference.Model{Name: "iris", Version: "1"}

func main() {
	addr := flag.String("addr", "127.0.0.1:8000", "`host:port` to listen on")
	flag.Parse()
	if err := run(*addr); err != nil {
		log.Fatal(err)
	}
}

func run(addr string) error {
	reg := health.New(health.Config{})
	defer reg.Close()
	handler, err := newHandler(reg, newRuntime(), time.After(2*time.Second))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server := &http.Server{Addr: addr, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// newHandler guards a runtime, and loads the model once its weights have arrived.
func newHandler(reg *health.Registry, rt runtime, weights <-chan time.Time) (http.Handler, error) {
	models, err := inference.New(reg, inference.Config{Models: []inference.Model{iris}})
	if err != nil {
		return nil, err
	}
	reg.Start()
	go func() {
		<-weights
		rt.load(iris)
		if err := models.Loaded(iris); err != nil { // only now that requests would succeed
			log.Print(err)
		}
	}()
	mux := http.NewServeMux()
	reg.Mount(mux)
	guarded := models.Guard(rt)
	mux.Handle("/v2", guarded) // the server's metadata
	mux.Handle("/v2/", guarded)
	return mux, nil
}
