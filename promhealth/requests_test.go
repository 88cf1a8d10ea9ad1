package promhealth_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
	"github.com/health/health/promhealth"
	"github.com/health/health/service"
)

func TestTheMetricsSayWhyAReplicaLeftInWordsThatTheAlertsKnow(t *testing.T) {
	rules, err := os.ReadFile("alerts.yml")
	require.NoError(t, err)
	for reason, fault := range map[string]http.HandlerFunc{
		"requests fail only here": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) },
		"slow only here":          func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second) },
	} {
		synctest.Test(t, func(t *testing.T) {
			replicas := healthtest.Fleet(t, 3, func(i int, cfg service.Config) (*service.Service, http.Handler) {
				cfg.Witness.Token, cfg.Health.Logger = "secret", slog.New(slog.DiscardHandler)
				if i == 0 {
					return service.New(cfg), fault
				}
				return service.New(cfg), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
			})
			broken := replicas[0].Registry()
			for n := 0; n < 10 || broken.IsReady(); n++ {
				require.Less(t, n, 600, "it has not left")
				for _, r := range replicas {
					go r.Get(fmt.Sprint("/orders/", n))
				}
				time.Sleep(100 * time.Millisecond)
			}
			assert.NoError(t, testutil.CollectAndCompare(promhealth.New(broken), strings.NewReader(`
# HELP health_check_reason 1 for the reason of the present failure or warning.
# TYPE health_check_reason gauge
health_check_reason{check="traffic",reason="`+reason+`"} 1
`), "health_check_reason"))
			assert.Contains(t, string(rules), reason)
		})
	}
}
