package main

import (
	"net/http"

	sundheit "github.com/AppsFlyer/go-sundheit"
	"github.com/AppsFlyer/go-sundheit/checks"
	sundheithttp "github.com/AppsFlyer/go-sundheit/http"
)

func main() {
	h := sundheit.New()
	h.RegisterCheck(&checks.CustomCheck{CheckName: "a"})
	http.Handle("/", sundheithttp.HandleHealthJSON(h))
	panic(http.ListenAndServe("127.0.0.1:8080", nil))
}
