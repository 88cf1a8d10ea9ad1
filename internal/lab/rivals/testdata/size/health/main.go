package main

import (
	"context"
	"net/http"

	"github.com/health/health"
)

func main() {
	reg := health.New(health.Config{})
	reg.Register(health.Check{Name: "a", Checker: health.CheckerFunc(context.Context.Err)})
	reg.Start()
	defer reg.Close()
	reg.Mount(http.DefaultServeMux)
	panic(http.ListenAndServe("127.0.0.1:8080", nil))
}
