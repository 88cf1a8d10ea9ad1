package health_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/reload"
)

func TestEachMistakeInWiringGetsOneLine(t *testing.T) {
	for want, mistake := range map[string]func(*testing.T, *health.Registry){
		"until Registry.Start is called": func(_ *testing.T, reg *health.Registry) {
			for range 3 {
				reg.LiveHandler().ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
			}
		},
		"checks are not registered": func(_ *testing.T, reg *health.Registry) { _ = reg.Register(health.Check{Name: "db"}) },
		"call Reloader.Run": func(t *testing.T, reg *health.Registry) {
			files, err := reload.New(reg, reload.Config{})
			require.NoError(t, err)
			require.NoError(t, reg.Register(health.Check{Name: "variables", Checker: files}))
			reg.Start()
			time.Sleep(time.Hour)
		},
		"an outage will restart the process": func(t *testing.T, reg *health.Registry) {
			var db health.Gate
			beat := health.NewHeartbeat(time.Minute)
			require.NoError(t, reg.Register(health.Check{Name: "db", Checker: &db}, health.Check{Name: "loop", Checker: beat, Probes: health.Liveness}))
			reg.Start()
			time.AfterFunc(time.Second, db.Open)
			time.AfterFunc(5*time.Second, func() { db.Shut(nil) })
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			for reg.WaitReady(ctx) == nil {
				beat.Beat()
				time.Sleep(time.Second)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			reg := health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			mistake(t, reg)
			reg.Close()
			time.Sleep(time.Second)
			synctest.Wait()
			assert.Equal(t, 1, strings.Count(log.String(), want), log.String())
		})
	}
}
