// This service parses metrics with a zero TextParser, which panics in later
// versions of prometheus/common.
package main

import (
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
)

// added is set by the file that adds the library.
var added = func() {}

func main() {
	if !exports("go_goroutines") {
		log.Fatal("the runtime's metrics are missing")
	}
	added()
}

func exports(metric string) bool {
	page := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	var parser expfmt.TextParser
	families, err := parser.TextToMetricFamilies(page.Body)
	if err != nil {
		log.Fatal(err)
	}
	return families[metric] != nil
}
