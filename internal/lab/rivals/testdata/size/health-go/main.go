package main

import (
	"context"
	"net/http"

	"github.com/hellofresh/health-go/v5"
)

func main() {
	h, _ := health.New(health.WithChecks(health.Config{Name: "a", Check: context.Context.Err}))
	http.Handle("/", h.Handler())
	panic(http.ListenAndServe("127.0.0.1:8080", nil))
}
