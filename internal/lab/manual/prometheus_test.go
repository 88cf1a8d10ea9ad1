package manual

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/promhealth"
)

// startPrometheus runs a server with the library's alert rules, and returns a
// function that waits until a query gives these values for these instances.
func startPrometheus(t *testing.T, replicas map[string]*health.Registry) func(query string, want map[string]string) {
	program := lab.Need(t, "prometheus", "apt-get install prometheus")
	rules, err := filepath.Abs(root + "/promhealth/alerts.yml")
	require.NoError(t, err)
	var targets []string
	for name, reg := range replicas {
		metrics := prometheus.NewRegistry()
		metrics.MustRegister(promhealth.New(reg))
		server := httptest.NewServer(promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
		t.Cleanup(server.Close)
		targets = append(targets, fmt.Sprintf("{targets: [%q], labels: {instance: %s}}", server.Listener.Addr(), name))
	}
	dir, addr := t.TempDir(), lab.Addr(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: service, static_configs: [%s]}]
`, rules, strings.Join(targets, ", ")), 0o600))
	lab.Run(t, exec.Command(program, "--config.file="+dir+"/config", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+addr))
	lab.Await(t, "Prometheus answers", lab.Answers("http://"+addr+"/-/ready", 200))

	return func(query string, want map[string]string) {
		t.Helper()
		lab.Await(t, fmt.Sprint(query, " gives ", want), func() bool {
			code, body := lab.Get("http://" + addr + "/api/v1/query?query=" + url.QueryEscape(query))
			require.Equal(t, 200, code, body)
			var answer struct {
				Data struct {
					Result []struct {
						Metric struct{ Instance string }
						Value  [2]json.Number
					}
				}
			}
			require.NoError(t, json.Unmarshal([]byte(body), &answer), body)
			got := map[string]string{}
			for _, sample := range answer.Data.Result {
				got[sample.Metric.Instance] = sample.Value[1].String()
			}
			return maps.Equal(want, got)
		})
	}
}

func TestTheQueriesAndAlertsInPrometheus(t *testing.T) {
	t.Parallel()
	replicas, etcd := map[string]*health.Registry{}, map[string]*health.Gate{}
	for name, c := range map[string]health.Check{
		"observed": {Flag: "ETCD_CHECK", Grace: time.Second},
		"enforced": {Grace: time.Second},
		"blip":     {Grace: 20 * time.Second},
		"healthy":  {Grace: 20 * time.Second},
	} {
		replicas[name], etcd[name] = healthtest.New(t), new(health.Gate)
		etcd[name].Open()
		c.Name, c.Checker = "etcd", etcd[name]
		require.NoError(t, replicas[name].Register(c))
	}
	await := startPrometheus(t, replicas)
	removed, closest := block(t, "metrics.md", "max_over_time"), block(t, "metrics.md", "min_over_time")
	await(closest, map[string]string{"observed": "1", "enforced": "1", "blip": "20", "healthy": "20"})

	for _, name := range []string{"observed", "enforced", "blip"} {
		etcd[name].Shut(errors.New("cut off"))
	}
	await(`ALERTS{alertname="HealthGraceRunningOut", alertstate="firing", instance="blip"}`, map[string]string{"blip": "1"})
	etcd["blip"].Open()
	await(`ALERTS{alertname="HealthCheckFailed"}`, map[string]string{"enforced": "1"})
	await(`ALERTS{alertname="HealthObservedCheckFailing"}`, map[string]string{"observed": "1"})
	await(removed, map[string]string{"": "2"})

	etcd["observed"].Open()
	etcd["enforced"].Open()
	await("ALERTS", nil)
	await(removed, map[string]string{"": "2"})
	await("ceil("+closest+" / 10)", map[string]string{"observed": "0", "enforced": "0", "blip": "1", "healthy": "2"})
}
