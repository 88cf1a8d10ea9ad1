package healthtest_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

// This is the example of docs/testing.md.
func TestAnOrderIsHeldThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db healthtest.Fake
		orders, results := make(chan string), make(chan error, 1)
		healthtest.Fleet(t, 3, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
			svc := service.New(cfg)
			svc.Needs("db", &db)
			svc.Consume("orders", func(ctx context.Context, work *service.Work) error {
				for {
					select {
					case <-orders:
						results <- work.Do(ctx, db.Check) // Your handler goes here.
					case <-ctx.Done():
						return nil
					}
				}
			}, "db")
			return svc, nil
		})
		db.Fail(errors.New("no route"))
		orders <- "two loaves"
		time.Sleep(10 * time.Minute)
		require.Empty(t, results, "the order is held")
		db.Pass()
		require.NoError(t, <-results)
	})
}
