package main

import (
	"context"
	"net/http"

	"github.com/alexliesenfeld/health"
)

func main() {
	http.Handle("/", health.NewHandler(health.NewChecker(health.WithPeriodicCheck(1e9, 0, health.Check{Name: "a", Check: context.Context.Err}))))
	panic(http.ListenAndServe("127.0.0.1:8080", nil))
}
