package telemetry

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write otelhealth's alert rules and their tests anew, from promhealth's")

// translate gives rules the names that OpenTelemetry's metrics have in Prometheus.
func translate(text string) string {
	text = strings.NewReplacer("health_check_mode{", "health_check_mode_status{", "health_check_grace_seconds", "health_check_grace_limit_seconds").Replace(text)
	for label, name := range map[string]string{"check": "name", "status": "state", "mode": "mode_state", "reason": "reason"} {
		text = regexp.MustCompile(`(\{|,|\(|\$labels\.|, )`+label+`(!?=|[,):]| \}\})`).ReplaceAllString(text, "${1}health_check_"+name+"$2")
	}
	return text
}

// promtool runs the tests of both, in the package integration.
func TestOpenTelemetryHasTheSameAlerts(t *testing.T) {
	for _, file := range []string{"alerts.yml", "testdata/alerts_test.yml"} {
		original, err := os.ReadFile("../../../promhealth/" + file)
		require.NoError(t, err)
		want := "# Made from promhealth's: go test ./internal/lab/telemetry -run Alerts -update\n" + translate(string(original))
		if *update {
			require.NoError(t, os.WriteFile("../../../otelhealth/"+file, []byte(want), 0o644))
		}
		got, err := os.ReadFile("../../../otelhealth/" + file)
		require.NoError(t, err)
		assert.Equal(t, want, string(got))
	}
}

func TestTheAlertsUseOnlyNamesThatTheExporterGives(t *testing.T) {
	rules, err := os.ReadFile("../../../otelhealth/alerts.yml")
	require.NoError(t, err)
	families, err := exported(t, failing(t)).Gather()
	require.NoError(t, err)
	known := map[string]bool{}
	for _, family := range families {
		known[family.GetName()] = true
		for _, label := range family.GetMetric()[0].GetLabel() {
			known[label.GetName()] = true
		}
	}
	names := regexp.MustCompile(`health_\w+`).FindAllString(string(rules), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, known[name], name)
	}
}
