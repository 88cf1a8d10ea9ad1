// Package telemetry tests otelhealth with the real SDK.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/inference"
	"github.com/health/health/otelhealth"
)

// collect returns a line for each point.
func collect(t *testing.T, reader metric.Reader) (lines []string) {
	var all metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &all))
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(kind string, attrs attribute.Set, value float64) {
				lines = append(lines, fmt.Sprintf("%s %s [%s] %s %v", kind, m.Name, m.Unit, attrs.Encoded(attribute.DefaultEncoder()), value))
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(map[bool]string{true: "counter", false: "updown"}[data.IsMonotonic], p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add("gauge", p.Attributes, p.Value)
				}
			}
		}
	}
	return lines
}

func TestOpenTelemetrysMetricsArePinned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db healthtest.Fake
		reg := healthtest.New(t, health.Check{Name: "db", Checker: &db, Grace: 30 * time.Second, Interval: time.Hour})
		_, err := reg.Group("writes", "db")
		require.NoError(t, err)
		reader := metric.NewManualReader()
		registration, err := otelhealth.Register(reg, metric.NewMeterProvider(metric.WithReader(reader)), attribute.String("a", "b"))
		require.NoError(t, err)
		db.Fail(health.WithReason(errors.New("password hunter2"), "credentials refused"))
		require.NoError(t, reg.Refresh(t.Context()))
		require.NoError(t, reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
		time.Sleep(10 * time.Second)

		assert.ElementsMatch(t, strings.Split(`updown health.probe.status [1] a=b,health.probe.name=readiness,health.probe.state=pass 0
updown health.probe.status [1] a=b,health.probe.name=readiness,health.probe.state=fail 1
updown health.probe.status [1] a=b,health.probe.name=liveness,health.probe.state=pass 1
updown health.probe.status [1] a=b,health.probe.name=liveness,health.probe.state=fail 0
updown health.probe.status [1] a=b,health.probe.name=startup,health.probe.state=pass 1
updown health.probe.status [1] a=b,health.probe.name=startup,health.probe.state=fail 0
updown health.group.status [1] a=b,health.group.name=writes,health.group.state=pass 0
updown health.group.status [1] a=b,health.group.name=writes,health.group.state=fail 1
updown health.maintenance.status [1] a=b,health.maintenance.state=on 1
updown health.maintenance.status [1] a=b,health.maintenance.state=off 0
updown health.check.status [1] a=b,health.check.name=db,health.check.state=pending 0
updown health.check.status [1] a=b,health.check.name=db,health.check.state=pass 0
updown health.check.status [1] a=b,health.check.name=db,health.check.state=warn 1
updown health.check.status [1] a=b,health.check.name=db,health.check.state=fail 0
updown health.check.mode.status [1] a=b,health.check.mode.state=enforce,health.check.name=db 1
updown health.check.mode.status [1] a=b,health.check.mode.state=observe,health.check.name=db 0
updown health.check.mode.status [1] a=b,health.check.mode.state=off,health.check.name=db 0
gauge health.check.up [] a=b,health.check.name=db 0
gauge health.check.reason [] a=b,health.check.name=db,health.check.reason=credentials refused 1
gauge health.check.grace.limit [s] a=b,health.check.name=db 30
gauge health.check.grace.left [s] a=b,health.check.name=db 20
gauge health.check.last_pass.time [s] a=b,health.check.name=db 9.466848e+08
gauge health.check.duration [s] a=b,health.check.name=db 0
counter health.check.attempts [{attempt}] a=b,health.check.name=db 2
counter health.check.failures [{attempt}] a=b,health.check.name=db 1`, "\n"), collect(t, reader))
		assert.Equal(t, 2, db.Calls(), "a collection runs no check")

		reg.Unregister("db")
		assert.NotContains(t, strings.Join(collect(t, reader), "\n"), "name=db")
		require.NoError(t, registration.Unregister())
		assert.Empty(t, collect(t, reader))
	})
	_, err := otelhealth.Register(nil, nil)
	assert.ErrorContains(t, err, "needs a registry and a provider")
}

func TestEachAttemptIsASpanThatEndsWithTheRegistrysJudgement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := tracetest.NewSpanRecorder()
		provider := trace.NewTracerProvider(trace.WithSpanProcessor(recorder))
		var db healthtest.Fake
		reg := healthtest.NewWith(t, health.Config{Hook: otelhealth.Hook(provider)}, health.Check{
			Name: "db", Interval: time.Hour, RetryInterval: time.Hour,
			Checker: health.CheckerFunc(func(ctx context.Context) error {
				_, query := provider.Tracer("driver").Start(ctx, "query")
				defer query.End()
				return db.Check(t.Context()) // deaf to the attempt's context
			}),
		})
		synctest.Wait()
		require.Len(t, recorder.Ended(), 2)
		assert.Equal(t, recorder.Ended()[1].SpanContext(), recorder.Ended()[0].Parent())

		secret := errors.New("password hunter2")
		for _, step := range []struct {
			fault func()
			want  string
			code  codes.Code
			took  time.Duration
		}{
			{func() { db.Fail(health.Degraded(secret)) }, "health.attempt.result=degraded,health.check.name=db,health.check.state=warn", codes.Unset, 0},
			{func() { db.Fail(health.Excused(secret)) }, "error.type=_OTHER,health.attempt.result=excused,health.check.name=db,health.check.state=warn", codes.Error, 0},
			{func() { db.Fail(secret) }, "error.type=_OTHER,health.attempt.result=fail,health.check.name=db,health.check.state=fail", codes.Error, 0},
			{func() { db.Panic("oops") }, "error.type=panic,health.attempt.result=fail,health.check.name=db,health.check.state=fail", codes.Error, 0},
			{db.Hang, "error.type=timeout,health.attempt.result=fail,health.check.name=db,health.check.state=fail", codes.Error, 3 * time.Second},
			{func() { time.AfterFunc(time.Second, reg.Pause) }, "health.attempt.result=dropped,health.check.name=db,health.check.state=fail", codes.Unset, time.Second},
		} {
			step.fault()
			require.NoError(t, reg.Refresh(t.Context()))
			synctest.Wait()
			span := recorder.Ended()[len(recorder.Ended())-1]
			attrs := attribute.NewSet(span.Attributes()...)
			assert.Equal(t, "health check db", span.Name())
			assert.Equal(t, step.want, attrs.Encoded(attribute.DefaultEncoder()))
			assert.Equal(t, trace.Status{Code: step.code}, span.Status())
			assert.Equal(t, step.took, span.EndTime().Sub(span.StartTime()))
		}
	})
}

func TestTroubleShowsAmongMoreModelsThanTheSDKKeeps(t *testing.T) {
	for _, n := range []int{500, 2500} {
		reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.DiscardHandler)}, health.Check{Name: "warehouse", Checker: new(health.Gate)})
		models, err := inference.New(reg, inference.Config{})
		require.NoError(t, err)
		for i := range n {
			m := inference.Model{Name: fmt.Sprint("m", i)}
			require.NoError(t, errors.Join(models.Declare(m), models.Loaded(m)))
		}
		require.NoError(t, errors.Join(models.Failed(inference.Model{Name: "m99"}, nil), models.Declare(inference.Model{Name: "z"})))
		reader := metric.NewManualReader()
		_, err = otelhealth.Register(reg, metric.NewMeterProvider(metric.WithReader(reader)))
		require.NoError(t, err)
		for range 2 {
			assert.Subset(t, collect(t, reader), []string{
				"updown health.check.status [1] health.check.name=warehouse,health.check.state=fail 1",
				"updown health.check.mode.status [1] health.check.mode.state=enforce,health.check.name=warehouse 1",
				"gauge health.check.up [] health.check.name=warehouse 0",
				"updown health.check.status [1] health.check.name=model.m99,health.check.state=fail 1",
				"updown health.check.status [1] health.check.name=model.z,health.check.state=pending 1",
			}, n)
		}
	}
}
