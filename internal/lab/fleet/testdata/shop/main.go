// This replica is built from the last release's source, and from today's. Its argument is its address,
// and its peers come from the environment. A request for /break/fails or /break/hangs breaks it.
package main

import (
	"context"
	"log"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/health/health/service"
)

func main() {
	var fault atomic.Value
	app := http.NewServeMux()
	app.HandleFunc("/break/{how}", func(_ http.ResponseWriter, req *http.Request) { fault.Store(req.PathValue("how")) })
	app.HandleFunc("/items", func(w http.ResponseWriter, req *http.Request) {
		switch fault.Load() {
		case "fails":
			w.WriteHeader(http.StatusInternalServerError)
		case "hangs":
			<-req.Context().Done()
		}
	})
	svc := service.New(service.Config{Name: "shop"})
	log.Fatal(svc.Run(context.Background(), &http.Server{Addr: os.Args[1], Handler: app}))
}
