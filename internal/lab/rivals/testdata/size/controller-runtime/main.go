package main

import (
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

func main() {
	http.Handle("/", &healthz.Handler{Checks: map[string]healthz.Checker{"a": healthz.Ping}})
	panic(http.ListenAndServe("127.0.0.1:8080", nil))
}
