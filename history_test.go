package health_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestHistoryKeepsTheLast16Transitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		r := started(t, health.Check{Name: "db", Checker: &gate})
		var want []health.Transition
		for i := range 20 {
			elapse(time.Minute)
			err := fmt.Errorf("outage %d", i)
			gate.Open()
			gate.Shut(err)
			want = append(want, health.Transition{Time: time.Now(), From: health.Fail, To: health.Pass},
				health.Transition{Time: time.Now(), From: health.Pass, To: health.Fail, Err: err})
		}
		clear(r.History("db"))
		assert.Equal(t, want[len(want)-16:], r.History("db"))
		assert.Empty(t, r.History("typo"))
	})
}

func TestAnAnswerShowsAnOutageThatIsOver(t *testing.T) {
	for reason, cfg := range map[string]health.Config{`no\n[-]route`: showAll, "reason withheld": {}} {
		synctest.Test(t, func(t *testing.T) {
			var gate health.Gate
			gate.Open()
			r := newRig(t, cfg, health.Check{Name: "db", Checker: &gate, Grace: time.Minute}, health.Check{Name: "old", Mode: health.Off}).start()
			elapse(1500 * time.Millisecond)
			gate.Shut(errors.New("no\n[-]route"))
			elapse(time.Hour)
			gate.Open()
			lines := `[+]db ok
    2000-01-01T00:00:00.000Z pending -> pass
    2000-01-01T00:00:01.500Z pass -> warn: ` + reason + `
    2000-01-01T00:01:01.500Z warn -> fail: ` + reason + `
    2000-01-01T01:00:01.500Z fail -> pass
`
			assert.Equal(t, lines+"[+]old off: never runs\nreadyz check passed\n", r.body("/readyz?history"))
			assert.Equal(t, lines+"readyz check passed\n", r.body("/readyz/db?history"))
			assert.JSONEq(t, fmt.Sprintf(`{"status":"pass","checks":{
				"db":[{"status":"pass","mode":"enforce","time":"2000-01-01T01:00:01.5Z","observedValue":0,"observedUnit":"ms","history":[
					{"time":"2000-01-01T00:00:00Z","from":"pending","to":"pass"},
					{"time":"2000-01-01T00:00:01.5Z","from":"pass","to":"warn","output":%[1]q},
					{"time":"2000-01-01T00:01:01.5Z","from":"warn","to":"fail","output":%[1]q},
					{"time":"2000-01-01T01:00:01.5Z","from":"fail","to":"pass"}]}],
				"old":[{"status":"warn","mode":"off","output":"never runs","history":[]}]}}`, reason), r.body("/readyz?history&format=json"))
			require.NotContains(t, r.body("/readyz?verbose")+r.body("/readyz?format=json"), "pending")
		})
	}
}

func TestTheHistoryShowsMaintenanceAndADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t)
		r.override(vars{"HEALTH_MAINTENANCE": "on"})
		elapse(time.Hour)
		r.override(nil)
		lines := `    2000-01-01T00:00:00.000Z pass -> fail: registry in maintenance
    2000-01-01T01:00:00.000Z fail -> pass
`
		assert.Equal(t, "[+]life cycle ok\n"+lines+"readyz check passed\n", r.body("/readyz?history"))
		assert.JSONEq(t, `{"status":"pass","checks":{},"history":[
			{"time":"2000-01-01T00:00:00Z","from":"pass","to":"fail","output":"registry in maintenance"},
			{"time":"2000-01-01T01:00:00Z","from":"fail","to":"pass"}]}`, r.body("/readyz?history&format=json"))
		assert.Equal(t, "livez check passed\n", r.body("/livez?history"))

		r.Drain()
		assert.Contains(t, r.body("/readyz?history"), "[-]life cycle failed: registry draining\n"+lines+"    2000-01-01T01:00:00.000Z pass -> fail: registry draining\n")
		assert.ErrorIs(t, r.History("life cycle")[0].Err, health.ErrMaintenance)
	})
}
