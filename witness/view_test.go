package witness_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

func look(h http.Handler, query, token string) *httptest.ResponseRecorder {
	req, w := request("/witness?"+query), httptest.NewRecorder()
	req.Header.Set("Authorization", "Bearer "+token)
	h.ServeHTTP(w, req)
	return w
}

func TestTheViewShowsTroubleFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&cluster{t: t, deps: oneDep, cfg: witness.Config{Token: "token"}}).start(8)
		c.members[1].zone.Store(deadZone)
		c.members[2].deps["etcd"].Fail(fmt.Errorf("secret: %w", errDown))
		c.members[3].load.Shut(health.WithReason(errDown, "disk full"))
		require.NoError(t, c.members[4].reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
		elapse(time.Minute)
		host, _ := os.Hostname()
		var lines []string
		for line := range strings.Lines(look(c.members[0].fleet, "fleet", "token").Body.String()) {
			lines = append(lines, strings.Join(strings.Fields(strings.Replace(line, " "+host+" ", " ", 1)), " "))
		}
		assert.Equal(t, []string{
			"[-]r3 not ready; etcd fail: cut off", "[-]r4 not ready; load fail: disk full", "[-]r5 not ready; in maintenance", "[?]r2 no answer: silent",
			"[+]r1 able", "[+]r6 able", "[+]r7 able", "[+]r8 able", "8 replicas, 4 ready, 4 able to take more traffic; asked 1s ago",
		}, lines)
		assert.NotContains(t, look(c.members[0].fleet, "fleet&format=json", "token").Body.String(), "secret")
		assert.Equal(t, 401, look(c.members[0].fleet, "fleet", "wrong").Code)
		assert.Equal(t, 403, look((&cluster{t: t, deps: oneDep}).start(2).members[0].fleet, "fleet", "").Code)
	})
}

func TestTheViewOfALargeFleetIsQuickAndBounded(t *testing.T) {
	for n, answer := range map[int]network{1000: silence, 5000: body(404, "")} {
		synctest.Test(t, func(t *testing.T) {
			hosts, requests := map[string]network{}, new(atomic.Int32)
			for i := range n {
				hosts[fmt.Sprint("p", i)] = counted(requests, answer)
			}
			cfg := config(hosts)
			cfg.Token = "token"
			fleet, began := unregistered(t, new(healthtest.Fake), cfg), time.Now()
			var view struct {
				Replicas []struct{ Address string }
				LeftOut  int
			}
			require.NoError(t, json.Unmarshal(look(fleet, "fleet&format=json", "token").Body.Bytes(), &view))
			assert.LessOrEqual(t, time.Since(began), 4*time.Second)
			assert.Equal(t, []int{min(n, 1024) + 1, max(n-1024, 0)}, []int{len(view.Replicas), view.LeftOut})
			assert.Equal(t, n > 1024, strings.Contains(look(fleet, "fleet", "token").Body.String(), "left out: 3976 more"))

			for range 120 {
				go look(fleet, "fleet", "token")
				elapse(5 * time.Second)
			}
			assert.LessOrEqual(t, int(requests.Load()), 2*1024+8*605)
		})
	}
}

func TestWhatAPeerSaysStaysText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const evil = `"x\n[+]forged able\u001b[2J\t"`
		state := fmt.Sprintf(`"state":{"host":%s,"stage":%[1]s,"checks":[{"name":%[1]s,"status":%[1]s,"reason":%[1]s}]},"able"`, evil)
		cfg := config(map[string]network{
			"a": body(200, strings.Replace(reply("a", "pass", 0, true), `"able"`, state, 1)),
			"b": says("b", "fail", 0, true), // It leaves its state out.
		})
		cfg.Token = "token"
		w := look(unregistered(t, new(healthtest.Fake), cfg), "fleet", "token")
		assert.Equal(t, 4, strings.Count(w.Body.String(), "\n"), w.Body)
		assert.NotContains(t, w.Body.String(), "\x1b")
		assert.Equal(t, "text/plain; charset=utf-8", w.Header().Get("Content-Type"))
	})
}

func BenchmarkAnswer(b *testing.B) {
	for _, checks := range []int{10, 10_000} {
		b.Run(fmt.Sprint(checks, " checks"), func(b *testing.B) {
			reg := health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})
			defer reg.Close()
			fleet, err := witness.NewFleet(reg, config(map[string]network{"a": says("a", "pass", 0, true)}))
			require.NoError(b, err)
			require.NoError(b, reg.Register(health.Check{Name: "etcd", Checker: fleet.Guard("etcd", new(healthtest.Fake))}))
			for i := range checks {
				require.NoError(b, reg.Register(health.Check{Name: fmt.Sprint("c", i), Checker: new(healthtest.Fake), Interval: time.Hour}))
			}
			reg.Start()
			require.NoError(b, reg.WaitReady(b.Context()))
			for req := request("/"); b.Loop(); {
				fleet.ServeHTTP(httptest.NewRecorder(), req)
			}
		})
	}
}
