// Command lost runs the benchmark of lost requests, which docs/lost-requests.md describes.
// It is in this module because its rivals need modules that the lab can do without.
package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	alex "github.com/alexliesenfeld/health"
	_ "google.golang.org/grpc/xds" // This is the only public package that registers outlier detection.

	"github.com/health/health/internal/lab/gray"
)

// pingDatabase is the readiness handler of the first example in that library's README.
func pingDatabase(ping func(context.Context) error) http.Handler {
	return alex.NewHandler(alex.NewChecker(
		alex.WithCacheDuration(time.Second),
		alex.WithTimeout(10*time.Second),
		alex.WithCheck(alex.Check{Name: "database", Timeout: 2 * time.Second, Check: ping}),
	))
}

func main() {
	rival := gray.Column{Name: "alexliesenfeld", Readiness: pingDatabase}
	columns := []gray.Column{gray.NoCheck(), rival, gray.HAProxy(), gray.OutlierDetection(), gray.Us()}
	if err := gray.Main(os.Args[1:], columns); err != nil {
		fmt.Fprintln(os.Stderr, "lost:", err)
		os.Exit(1)
	}
}
