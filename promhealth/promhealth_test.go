package promhealth_test

// The alert rules are tested with promtool in the module internal/lab.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/promhealth"
)

func Example() {
	reg := health.New(health.Config{})
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(promhealth.New(reg))

	families, _ := metrics.Gather()
	for _, m := range families[1].Metric {
		fmt.Println(families[1].GetName(), m.Label[0].GetValue(), m.Gauge.GetValue())
	}
	// Output:
	// health_probe_passing liveness 1
	// health_probe_passing readiness 0
	// health_probe_passing startup 0
}

func scrape(reg *health.Registry) string {
	metrics, w := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	metrics.MustRegister(promhealth.New(reg))
	promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Body.String()
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r", "")
}

func TestMetricsArePinnedAndAScrapeRunsNoCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var etcd healthtest.Fake
		reg := healthtest.New(t, health.Check{
			Name: "etcd", Flag: "KV", Grace: 30 * time.Second, Interval: time.Hour,
			Checker: health.CheckerFunc(func(ctx context.Context) error {
				select {
				case <-time.After(250 * time.Millisecond):
				case <-ctx.Done():
				}
				return etcd.Check(ctx)
			}),
		})
		assert.Contains(t, scrape(reg), `health_check_grace_left_seconds{check="etcd"} 30`)
		etcd.Fail(health.WithReason(errors.New("password hunter2"), "credentials refused"))
		require.NoError(t, reg.Refresh(t.Context()))
		reg.Drain()
		time.Sleep(10 * time.Second)
		assert.Equal(t, read(t, "testdata/metrics.txt"), scrape(reg))
		assert.Equal(t, 2, etcd.Calls())

		time.Sleep(time.Minute)
		assert.Contains(t, scrape(reg), `health_check_grace_left_seconds{check="etcd"} 0`)
		reg.Unregister("etcd")
		require.NoError(t, reg.Register(health.Check{Name: "boot", Checker: new(health.Gate), Probes: health.Startup}))
		assert.NotContains(t, scrape(reg), "etcd")
		assert.Contains(t, scrape(reg), `health_check_last_pass_timestamp_seconds{check="boot"} 0`)
	})
}

func TestGroupsAndMaintenanceShow(t *testing.T) {
	reg := healthtest.New(t, health.Check{Name: "primary", Checker: new(health.Gate), GroupOnly: true})
	for name, checks := range map[string][]string{"reads": nil, "writes": {"primary"}} {
		_, err := reg.Group(name, checks...)
		require.NoError(t, err)
	}
	assert.Contains(t, scrape(reg), "health_group_ready{group=\"reads\"} 1\nhealth_group_ready{group=\"writes\"} 0\n")
	assert.Contains(t, scrape(reg), `health_check_status{check="primary",status="fail"} 1`)

	require.NoError(t, reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
	assert.Contains(t, scrape(reg), "\nhealth_maintenance 1\n")
	assert.Contains(t, scrape(reg), `health_group_ready{group="reads"} 0`)
	require.NoError(t, reg.Override(nil))
	assert.Contains(t, scrape(reg), "\nhealth_maintenance 0\n")
}

func TestAnExcusedFailureIsNotUp(t *testing.T) {
	var cache health.Gate
	reg := healthtest.New(t, health.Check{Name: "cache", Checker: &cache})
	cache.Shut(health.Degraded(errors.New("slow")))
	assert.Contains(t, scrape(reg), `health_check_up{check="cache"} 1`)
	assert.NotContains(t, scrape(reg), "health_check_reason")
	cache.Shut(health.Excused(health.WithReason(errors.New("down"), "a \"b\"\n\xff")))
	assert.Contains(t, scrape(reg), `health_check_up{check="cache"} 0`)
	assert.Contains(t, scrape(reg), `health_check_reason{check="cache",reason="a \"b\"\\n\\xff"} 1`)
	assert.Contains(t, scrape(reg), `health_probe_passing{probe="readiness"} 1`)
}

func TestAlertsUseOnlyMetricsThatExist(t *testing.T) {
	used := regexp.MustCompile(`health_\w+`).FindAllString(read(t, "alerts.yml"), -1)
	require.NotEmpty(t, used)
	for _, name := range used {
		assert.Contains(t, read(t, "testdata/metrics.txt"), "# TYPE "+name+" ")
	}
}

func TestANilRegistryIsARegistrationError(t *testing.T) {
	assert.ErrorContains(t, prometheus.NewRegistry().Register(promhealth.New(nil)), "registry is nil")
}
