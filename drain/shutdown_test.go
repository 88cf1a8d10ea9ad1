package drain_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
)

// A timeline notes when each stage begins.
type timeline struct {
	start time.Time
	mu    sync.Mutex
	began map[drain.Stage]time.Duration
}

func newTimeline() *timeline {
	return &timeline{start: time.Now(), began: map[drain.Stage]time.Duration{}}
}

// part returns one that needs the given time to stop.
func (l *timeline) part(stage drain.Stage, needs time.Duration) drain.Server {
	return drain.Part{Stage: stage, Name: fmt.Sprint("stage ", stage), Server: drain.ServerFunc(func(ctx context.Context) error {
		l.mu.Lock()
		l.began[stage] = time.Since(l.start)
		l.mu.Unlock()
		select {
		case <-time.After(needs):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})}
}

func TestTheStagesKeepTheirOrder(t *testing.T) {
	const second = time.Second
	for throughHTTP, inner := range map[bool]time.Duration{false: 7500 * time.Millisecond, true: 10 * second} {
		synctest.Test(t, func(t *testing.T) {
			d, _ := newDrainer(t, drain.Config{})
			if throughHTTP {
				call := httptest.NewRequest(http.MethodPost, "/shop/Get", nil)
				call.Header.Set("Content-Type", "application/grpc")
				d.Wrap(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), call)
			}
			l := newTimeline()
			require.NoError(t, d.Shutdown(
				l.part(drain.Probes, 0), l.part(drain.Kept, second), l.part(drain.Work, second),
				l.part(drain.InnerServers, 0), l.part(drain.Servers, 3*second), l.part(drain.Intake, 12*second),
			))
			assert.Equal(t, map[drain.Stage]time.Duration{
				drain.Intake: 0, drain.Servers: 7 * second, drain.InnerServers: inner,
				drain.Work: 10 * second, drain.Kept: 12 * second, drain.Probes: 13 * second,
			}, l.began)
		})
	}
}

func TestWhatIsKeptStillGetsItsTimeAfterAStuckServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := newDrainer(t, drain.Config{})
		l := newTimeline()
		err := d.Shutdown(l.part(drain.Servers, time.Hour), l.part(drain.Kept, 2*time.Second))
		assert.EqualError(t, err, "drain: stage 0: still busy after 25s: context deadline exceeded")
	})
}

func TestTheTimingsFollowFromThePlatformsLimit(t *testing.T) {
	for _, tc := range []struct {
		value       string
		cfg         drain.Config
		limit, idle time.Duration
	}{
		{"5", drain.Config{}, 5 * time.Second, 1167 * time.Millisecond},
		{` "10 seconds" `, drain.Config{}, 10 * time.Second, 2333 * time.Millisecond},
		{"10s", drain.Config{Delay: 3 * time.Second}, 10 * time.Second, 3667 * time.Millisecond},
		{"10s", drain.Config{Delay: 15 * time.Second, Timeout: time.Minute}, 10 * time.Second, 2333 * time.Millisecond},
		{"30s", drain.Config{}, 30 * time.Second, 7 * time.Second},
		{"10m", drain.Config{}, 10 * time.Minute, 7 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			reg := healthtest.NewWith(t, health.Config{Env: map[string]string{"HEALTH_KILL_AFTER": tc.value}})
			d, err := drain.New(reg, tc.cfg)
			require.NoError(t, err)
			l := newTimeline()
			require.Error(t, d.Shutdown(l.part(drain.Servers, time.Hour), l.part(drain.Kept, time.Hour)))
			synctest.Wait()
			assert.Equal(t, tc.idle, l.began[drain.Servers].Round(time.Millisecond), tc)
			assert.Less(t, time.Since(l.start), tc.limit, "even the longest shutdown ends in time")
			assert.Greater(t, time.Since(l.start), tc.limit*9/10, "and it uses the time that it has")
			assert.True(t, reg.IsLive())
		})
	}
}

func TestTheSignalsContextEndsNoRequestOfTheDrain(t *testing.T) {
	for _, field := range []string{"BaseContext", "ConnContext"} {
		synctest.Test(t, func(t *testing.T) {
			type key struct{}
			signal, send := context.WithCancel(context.WithValue(t.Context(), key{}, "value"))
			server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
				assert.Equal(t, "value", req.Context().Value(key{}))
				<-req.Context().Done()
			})}
			server.BaseContext = func(net.Listener) context.Context { return signal }
			server.ConnContext = func(context.Context, net.Conn) context.Context { return signal }
			d, _ := newDrainer(t, drain.Config{})
			d.Attach(server)
			ctx := server.BaseContext(nil)
			if field == "ConnContext" {
				ctx = server.ConnContext(ctx, new(net.TCPConn))
			}

			start, ended := time.Now(), make(chan time.Duration, 2)
			for _, accept := range []string{"text/event-stream", "text/html"} {
				req := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
				req.Header.Set("Accept", accept)
				go func() {
					server.Handler.ServeHTTP(httptest.NewRecorder(), req)
					ended <- time.Since(start)
				}()
			}
			synctest.Wait()
			send()
			require.NoError(t, d.Shutdown(server))
			assert.Equal(t, 7*time.Second, <-ended, "a stream ends when the servers stop")
			assert.Equal(t, 24*time.Second, <-ended, "any other request has nearly all the time")
		})
	}
}

func TestWithoutADrainTheBaseContextStillEndsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, cancel := context.WithCancelCause(t.Context())
		server := &http.Server{BaseContext: func(net.Listener) context.Context { return base }}
		d, _ := newDrainer(t, drain.Config{})
		d.Attach(server)
		ctx := server.BaseContext(nil)
		cancel(assert.AnError)
		time.Sleep(2 * time.Second)
		assert.Equal(t, assert.AnError, context.Cause(ctx))
	})
}
