package health_test

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

var showAll = health.Config{ShowErrors: func(*http.Request) bool { return true }}

// everyState has a check in each state that an answer can describe.
func everyState(t *testing.T, cfg health.Config) *rig {
	etcd := passing()
	etcd.Script(nil, errDown)
	r := newRig(t, cfg,
		health.Check{Name: "cache", Checker: failing(health.Degraded(errDown))},
		health.Check{Name: "db", Checker: failing(errDown), RetryInterval: time.Hour},
		health.Check{Name: "etcd", Checker: etcd, Grace: 30 * time.Second, Interval: time.Hour},
		health.Check{Name: "flagged", Checker: failing(errDown), Flag: "KV", RetryInterval: time.Hour},
		health.Check{Name: "legacy", Checker: passing(), Mode: health.Off},
		health.Check{Name: "ping", Checker: passing()},
	).start()
	r.refresh()
	require.NoError(t, r.Register(health.Check{Name: "slow", Checker: hanging()}))
	elapse(2 * time.Second)
	return r
}

func TestTextAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := everyState(t, health.Config{})
		assert.Equal(t, `[+]cache warn: degraded: reason withheld
[-]db failed: reason withheld
[+]etcd warn: failing, tolerated by grace until 2000-01-01T00:00:30Z (28s left): reason withheld
[+]flagged warn: failing, but only observed until KV is on: reason withheld
[+]legacy off: never runs
[+]ping ok
[+]slow excluded: ok
warn: some health checks cannot be excluded: no matches for "ty\npo"
readyz check failed
`, r.body("/readyz?exclude=slow&exclude=ty%0Apo&exclude=slow"))
		assert.Equal(t, "ok", r.body("/readyz?exclude=slow&exclude=db"))
		assert.Equal(t, "ok", r.body("/livez"))
		assert.Equal(t, "livez check passed\n", r.body("/livez?verbose=false"), "presence counts")
		assert.Equal(t, "[-]slow failed: has not passed yet\nreadyz check failed\n", r.body("/readyz/slow"))
	})
}

func TestRarerTextAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var boot, loop, trial health.Gate
		flaps, revived := passing(), failing(errDown)
		boot.Open()
		trial.Open()
		flaps.Script(nil, errDown, nil)
		r := newRig(t, showAll,
			health.Check{Name: "boot", Checker: &boot, Probes: health.Startup | health.Readiness},
			health.Check{Name: "flaps", Checker: flaps, SuccessThreshold: 3},
			health.Check{Name: "loop", Checker: &loop, Probes: health.Liveness},
			health.Check{Name: "new", Checker: failing(errDown), Mode: health.Observe},
			health.Check{Name: "revived", Checker: revived},
			health.Check{Name: "trial", Checker: &trial, Mode: health.Observe, Grace: time.Minute},
		).start()
		r.refresh()
		r.refresh()
		require.NoError(t, r.Register(health.Check{Name: "slow", Checker: hanging(), Mode: health.Observe}))
		boot.Shut(errDown)
		trial.Shut(errDown)
		r.override(vars{"HEALTH_REVIVED_MODE": "off"})
		revived.Hang()
		r.override(nil)
		r.Close()

		assert.Equal(t, `[-]life cycle failed: registry closed
[-]boot failed: down
[-]flaps failed: recovering, 2 more to pass, after: down
[+]new warn: failing, but only observed until its mode is enforce: down
[+]revived warn: back from off, and about to run; it last failed: down
[+]slow pending: has not passed yet
[+]trial warn: only observed; failing, tolerated by grace until 2000-01-01T00:01:00Z (1m0s left): down
readyz check failed
`, r.body("/readyz"))
		assert.Equal(t, "[+]loop warn: failing, but liveness is not judged before startup ends or once shutdown begins: gate is shut\nlivez check passed\n",
			r.body("/livez?verbose"))
		assert.Equal(t, "[+]boot warn: failing, but startup is over for good: down\nstartupz check passed\n", r.body("/startupz?verbose"))
		assert.Equal(t, "readyz has no check \"typo\"\n", r.body("/readyz/typo"))
		assert.Equal(t, "method not allowed: use GET, HEAD or OPTIONS\n", r.do("POST", "/readyz").Body.String())
	})
}

func TestJSONAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := everyState(t, showAll)
		r.Drain()
		const ran = `"time":"2000-01-01T00:00:00Z","observedValue":0,"observedUnit":"ms"`
		assert.JSONEq(t, `{"status":"fail","output":"registry draining",
			"notes":["some health checks cannot be excluded: no matches for \"typo\""],
			"checks":{
				"db":[{"status":"fail","mode":"enforce",`+ran+`,"output":"down"}],
				"etcd":[{"status":"warn","mode":"enforce",`+ran+`,"graceEnds":"2000-01-01T00:00:30Z",
					"output":"failing, tolerated by grace until 2000-01-01T00:00:30Z (28s left): down"}],
				"flagged":[{"status":"fail","mode":"observe",`+ran+`,"output":"failing, but only observed until KV is on: down"}],
				"legacy":[{"status":"warn","mode":"off","output":"never runs"}],
				"ping":[{"status":"pass","mode":"enforce",`+ran+`}],
				"slow":[{"status":"fail","mode":"enforce","output":"has not passed yet"}]}}`,
			r.body("/readyz?format=json&exclude=cache&exclude=typo"))
		assert.JSONEq(t, `{"status":"pass","checks":{}}`, r.body("/livez?format=json"))
	})
}

func TestAcceptChoosesTheFormat(t *testing.T) {
	r := newRig(t, health.Config{})
	const text, doc = "text/plain; charset=utf-8", "application/health+json"
	for accept, want := range map[string]string{
		"*/*": text, "": text, "text/html,*/*;q=0.8": text, "application/json;q=0": text, "application/jsonp": text,
		"application/json;q=0.5, text/plain": text, doc: doc, "Application/JSON; charset=utf-8": doc,
		"application/json, text/plain, */*": doc, "text/plain;q=0.1, application/json;q=0.2": doc,
	} {
		assert.Equal(t, want, r.do("GET", "/livez", "Accept", accept).Header().Get("Content-Type"), accept)
	}
	assert.Equal(t, "ok", r.do("GET", "/livez?format=text", "Accept", doc).Body.String())
}

type writeCounter struct {
	*httptest.ResponseRecorder
	writes int
}

func (w *writeCounter) Write(p []byte) (int, error) {
	w.writes++
	return w.ResponseRecorder.Write(p)
}

func TestCodesAndHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := everyState(t, health.Config{})
		r.mux.Handle("GET /", http.NotFoundHandler()) // an application's patterns must not conflict
		r.mux.Handle("GET /{owner}/{repo}", http.NotFoundHandler())
		for target, code := range map[string]int{
			"/livez": 200, "/startupz": 200, "/readyz": 503, "/readyz?format=json": 503, "/livez?%zz;&=": 200,
			"/readyz/ping": 200, "/readyz/etcd": 200, "/readyz/db": 503, "/readyz/db?exclude=db": 503,
			"/readyz/flagged": 503, "/readyz/legacy": 503, "/readyz/typo": 404, "/livez/ping": 404,
		} {
			for method, code := range map[string]int{"GET": code, "HEAD": code, "OPTIONS": code, "POST": 405, "DELETE": 405} {
				w := &writeCounter{ResponseRecorder: httptest.NewRecorder()}
				r.mux.ServeHTTP(w, httptest.NewRequest(method, target, nil))
				assert.Equal(t, code, w.Code, "%s %s", method, target)
				assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
				assert.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
				assert.Equal(t, method != "HEAD", w.writes == 1)
			}
		}
		assert.Equal(t, "GET, HEAD, OPTIONS", r.do("PUT", "/livez").Header().Get("Allow"))
	})
}

func TestTheLifeCycleHasItsOwnLinesAndCannotBeExcluded(t *testing.T) {
	r := newRig(t, health.Config{})
	assert.Equal(t, "[-]life cycle failed: registry not started\nreadyz check failed\n", r.body("/readyz"))
	assert.Equal(t, 503, r.code("/readyz?exclude=life+cycle"))
	r.Start()
	r.Drain()
	assert.Equal(t, "[-]life cycle failed: registry draining\nreadyz check failed\n", r.body("/readyz"))
	assert.Equal(t, 503, r.code("/readyz?exclude=life+cycle&exclude=draining"))
}

func TestErrorTextIsWithheldUnlessAllowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret := errors.New("password hunter2")
		crash := passing()
		crash.Panic(secret.Error())
		checks := []health.Check{
			{Name: "fails", Checker: failing(secret), Probes: all},
			{Name: "panics", Checker: crash, Probes: all},
			{Name: "warns", Checker: failing(health.Degraded(secret)), Probes: all},
		}
		private := started(t, checks...)
		guarded := newRig(t, health.Config{ShowErrors: func(req *http.Request) bool {
			return req.Header["Token"][0] == "right" // panics without the header
		}}, checks...).start()
		for _, route := range []string{"/readyz", "/livez", "/startupz"} {
			for _, check := range []string{"", "/fails", "/panics", "/warns"} {
				for _, query := range []string{"?verbose", "?format=json", "?history", "?history&format=json"} {
					target := route + check + query
					assert.NotContains(t, private.body(target), "hunter2")
					assert.Equal(t, private.body(target), guarded.body(target))
					assert.NotContains(t, guarded.do("GET", target, "Token", "wrong").Body.String(), "hunter2")
					assert.Contains(t, guarded.do("GET", target, "Token", "right").Body.String(), "hunter2")
				}
			}
		}
		for _, r := range []*rig{private, guarded} {
			group, err := r.Group("g", "fails")
			require.NoError(t, err)
			r.mux.Handle("/group", group)
			assert.NotContains(t, r.body("/group")+r.body("/group?format=json"), "hunter2")
		}
		assert.Contains(t, guarded.do("GET", "/group", "Token", "right").Body.String(), "hunter2")
	})
}

type brokenError struct{}

func (brokenError) Error() string { panic("no words") }

func TestShownTextStaysText(t *testing.T) {
	var gate health.Gate
	r := newRig(t, showAll, health.Check{Name: "g", Checker: &gate})
	r.Start()
	for _, tc := range []struct {
		err  error
		want string
	}{
		{errors.New("a\r\n[+]forged ok\x1b[2J\u2028\xff é\"\\<b>"), `a\r\n[+]forged ok\x1b[2J\u2028\xff é"\<b>`},
		{errors.New(strings.Repeat("é", 1<<20)), strings.Repeat("é", 510) + "..."},
		{errors.New(strings.Repeat("\n", 600)), strings.Repeat(`\n`, 510) + "..."},
		{brokenError{}, "%!v(PANIC=Error method: no words)"},
	} {
		gate.Shut(tc.err)
		assert.Equal(t, "[-]g failed: "+tc.want+"\nreadyz check failed\n", r.body("/readyz"))

		body := r.body("/readyz?format=json")
		var doc struct {
			Checks map[string][]struct{ Output string }
		}
		require.NoError(t, json.Unmarshal([]byte(body), &doc))
		assert.Equal(t, tc.want, doc.Checks["g"][0].Output)
		assert.True(t, utf8.ValidString(body))
		assert.NotContains(t, body, "<")
	}
}

func TestABlockedShowErrorsHoldsUpOnlyItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate health.Gate
		r := newRig(t, health.Config{ShowErrors: func(*http.Request) bool { time.Sleep(time.Hour); return false }},
			health.Check{Name: "g", Checker: &gate}).start()
		code := make(chan int)
		go func() { code <- r.code("/readyz") }()
		synctest.Wait()
		gate.Open()
		assert.Equal(t, "ok", r.body("/readyz"))
		assert.Equal(t, 200, <-code, "and its answer is fresh")
	})
}

func TestOversizedQueriesAreRefused(t *testing.T) {
	r := newRig(t, health.Config{})
	assert.Equal(t, "ok", r.body("/livez?"+strings.Repeat("exclude=a&", 1000)))
	assert.Equal(t, "request refused: more than 1000 exclude parameters\n", r.body("/livez?"+strings.Repeat("exclude=a&", 1001)))
	assert.Equal(t, "request refused: the query is longer than 64 KiB\n", r.body("/livez?"+strings.Repeat("a", 1<<20)))
}

func TestAProberThatHangsUpChangesNothing(t *testing.T) {
	arrived, served := make(chan struct{}), make(chan struct{})
	r := newRig(t, health.Config{ShowErrors: func(req *http.Request) bool {
		close(arrived)
		<-req.Context().Done()
		return false
	}}, health.Check{Name: "db", Checker: passing(), Interval: time.Hour})
	r.Start()
	require.NoError(t, r.WaitReady(t.Context()))
	before := r.Report(health.Readiness)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		defer close(served)
		r.ReadyHandler().ServeHTTP(w, req)
	}))
	defer server.Close()

	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	_, err = io.WriteString(conn, "GET /anywhere?verbose HTTP/1.0\r\n\r\n")
	require.NoError(t, err)
	<-arrived
	require.NoError(t, conn.Close())
	<-served
	assert.Equal(t, before, r.Report(health.Readiness))
}

func TestExcludingAStartupCheckDoesNotMakeAReplicaReady(t *testing.T) {
	r := newRig(t, health.Config{}, health.Check{Name: "boot", Checker: new(health.Gate), Probes: health.Startup})
	r.Start()
	assert.Equal(t, `[-]life cycle failed: not started: an excluded check has yet to pass once
[+]boot excluded: ok
readyz check failed
`, r.body("/readyz?exclude=boot"))
	assert.Equal(t, 200, r.code("/startupz?exclude=boot"))
}

func TestASlashAtTheEndDoesNotReachTheApplication(t *testing.T) {
	r := newRig(t, health.Config{}, health.Check{Name: "db", Checker: new(health.Gate), Probes: all})
	r.mux.HandleFunc("GET /", func(http.ResponseWriter, *http.Request) {})
	r.Start()
	for _, path := range []string{"/readyz", "/livez", "/startupz", "/readyz/db", "/livez/db", "/readyz/typo"} {
		assert.Equal(t, r.code(path), r.code(path+"/"), path)
		assert.Equal(t, r.body(path), r.body(path+"/"), path)
	}
}
