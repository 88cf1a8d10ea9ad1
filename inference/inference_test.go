package inference_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/inference"
)

var (
	iris = inference.Model{Name: "iris"}
	app  = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "app") })
)

func Example() {
	reg := health.New(health.Config{})
	models, err := inference.New(reg, inference.Config{Models: []inference.Model{iris}})
	if err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()
	handler := models.Guard(app)

	fmt.Println(call(handler, "POST", "/v2/models/iris/infer"))
	if err := models.Loaded(iris); err != nil {
		log.Print(err)
	}
	fmt.Println(call(handler, "GET", "/v2/models/iris/ready"))
	// Output:
	// 503 {"error":"model \"iris\" is not ready"}
	// 200 {"name":"iris","ready":true}
}

// call returns the status and the body.
func call(h http.Handler, method, target string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return fmt.Sprint(w.Code, " ", w.Body)
}

func start(t testing.TB, cfg inference.Config) (*inference.Server, *health.Registry) {
	reg := healthtest.New(t)
	s, err := inference.New(reg, cfg)
	require.NoError(t, err)
	return s, reg
}

func TestTheServerWaitsForItsOwnModelsOnly(t *testing.T) {
	second, later := inference.Model{Name: "second"}, inference.Model{Name: "later"}
	s, reg := start(t, inference.Config{Models: []inference.Model{iris, second}})
	for i, step := range []struct {
		do    func() error
		ready bool
	}{
		{func() error { return nil }, false},
		{func() error { return s.Loaded(iris) }, false},
		{func() error { return s.Loaded(second) }, true},
		{func() error { return s.Declare(later) }, true},
		{func() error { return s.Failed(later, nil) }, true},
		{func() error { return s.Failed(iris, health.Degraded(errors.New("out of memory"))) }, false},
		{func() error { return s.Unload(iris) }, true},
		{func() error { return s.Unload(second) }, false},
		{func() error { return errors.Join(s.Loaded(later), s.Loaded(later)) }, true},
		{func() error { return s.Unload(later) }, false},
	} {
		require.NoError(t, step.do(), i)
		assert.Equal(t, step.ready, reg.IsReady(), i)
		assert.Equal(t, map[bool]string{true: `200 {"ready":true}`, false: `503 {"ready":false}`}[step.ready], call(s, "GET", "/v2/health/ready"), i)
		assert.Equal(t, `200 {"live":true}`, call(s, "GET", "/v2/health/live"))
	}
}

func TestWithoutModelsItIsReadyOnlyIfAsked(t *testing.T) {
	for _, asked := range []bool{false, true} {
		s, reg := start(t, inference.Config{ReadyWithoutModels: asked})
		assert.Equal(t, asked, reg.IsReady())
		require.NoError(t, s.Declare(iris))
		assert.Equal(t, asked, reg.IsReady())
	}
}

func TestRoutes(t *testing.T) {
	v1, v2 := inference.Model{Name: "iris", Version: "1"}, inference.Model{Name: "iris", Version: "2"}
	s, reg := start(t, inference.Config{Models: []inference.Model{v1, v2, {Name: "slow"}, {Name: "team/ready"}}, RetryAfter: 1500 * time.Millisecond})
	require.NoError(t, s.Loaded(v1))
	h := s.Guard(app)
	for request, want := range map[string]string{
		"GET /v2/models/iris/ready":             `200 {"name":"iris","ready":true}`,
		"GET /v2/models/iris/versions/1/ready":  `200 {"name":"iris","ready":true}`,
		"GET /v2/models/iris/versions/2/ready":  `503 {"name":"iris","ready":false}`,
		"GET /v2/models/iris/versions/3/ready":  `404 {"error":"no model is known at \"iris/versions/3\""}`,
		"GET /v2/models/slow/versions//ready":   "404",
		"GET /v2/models/%3Cb%3E/ready":          `404 {"error":"no model is known at \"\u003cb\u003e\""}`,
		"POST /v2/models/iris/ready":            "405",
		"POST /v2/models/iris/infer":            "200 app",
		"POST /v2/models/iris/versions/1/infer": "200 app",
		"POST /v2/models/iris/versions/2/infer": `503 {"error":"model \"iris\" version \"2\" is not ready"}`,
		"POST /v2/models/iris/versions/3/infer": "404",
		"POST /v2/models/iris/other/infer":      "404",
		"GET /v2/models/iris":                   "200 app",
		"GET /v2/models/iris/trace/setting":     "200 app",
		"GET /v2/models/iris/versions/3":        "404",
		"POST /v2/models/slow/generate":         "503",
		"GET /v2/models/":                       "404",
		"GET /v2/models/stats":                  "200 app",
		"GET /v2/models/team/ready":             `503 {"error"`,
		"GET /v2/health/live/":                  `200 {"live":true}`,
		"GET /v2/health/ready/":                 `503 {"ready":false}`,
		"GET /v2/health/ready//":                `503 {"ready":false}`,
		"POST /v2/health/ready/":                "405",
		"GET /v2/models/iris/ready/":            `200 {"name":"iris","ready":true}`,
		"GET /v2/models/iris/versions/2/ready/": `503 {"name":"iris","ready":false}`,
		"GET /v2/models/team/ready/":            `503 {"error"`,
		"GET /v2/models/team/ready/ready/":      `503 {"name":"team/ready","ready":false}`,
		"GET /v2":                               "200 app",
	} {
		method, target, _ := strings.Cut(request, " ")
		got := call(h, method, target)
		assert.True(t, strings.HasPrefix(got, want), "%s: %s", request, got)
	}
	assert.Contains(t, call(s, "GET", "/v2"), "404")

	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/v2/models/slow/infer", nil))
	assert.Equal(t, "2", w.Header().Get("Retry-After"))

	reg.Drain()
	assert.Contains(t, call(h, "GET", "/v2/models/iris/ready"), "503")
	assert.Contains(t, call(h, "GET", "/v2/models/iris/ready/"), "503")
	assert.Equal(t, "200 app", call(h, "POST", "/v2/models/iris/infer"), "requests are served while draining")
}

func TestModelReadyAgreesWithTheRoute(t *testing.T) {
	v1, v2 := inference.Model{Name: "iris", Version: "1"}, inference.Model{Name: "iris", Version: "2"}
	s, reg := start(t, inference.Config{Models: []inference.Model{v1, v2}})
	expect := func(want ...bool) {
		t.Helper()
		for i, id := range []inference.Model{iris, v1, v2} {
			path := strings.TrimSuffix("/v2/models/iris/versions/"+id.Version, "/versions/")
			assert.Equal(t, want[i], s.ModelReady(id), id)
			assert.Equal(t, want[i], call(s, "GET", path+"/ready")[:3] == "200", id)
		}
	}
	expect(false, false, false)
	require.NoError(t, s.Loaded(v1))
	expect(true, true, false)
	for _, unknown := range []inference.Model{{}, {Name: "iris", Version: "3"}, {Name: "iris/versions/1"}} {
		assert.False(t, s.ModelReady(unknown), unknown)
	}
	require.NoError(t, errors.Join(s.Loaded(v2), s.Failed(v1, nil)))
	expect(true, false, true)
	require.NoError(t, s.Unload(v2))
	expect(false, false, false)
	require.NoError(t, s.Loaded(v1))
	reg.Drain()
	expect(false, false, false)
}

func TestASlashThatEndsAModelsNameIsPartOfIt(t *testing.T) {
	odd := inference.Model{Name: "iris/ready/"}
	s, _ := start(t, inference.Config{Models: []inference.Model{iris, odd}})
	require.NoError(t, s.Loaded(odd))
	assert.Equal(t, "200 app", call(s.Guard(app), "GET", "/v2/models/iris/ready/"))
}

func TestAnyNameWorksAndNoneCollides(t *testing.T) {
	s, _ := start(t, inference.Config{})
	models := []inference.Model{{Name: "a", Version: "1"}, {Name: "b", Version: "retry"}, {Name: "b"}}
	for _, name := range []string{
		"iris", "Iris", "a.1", "a-1", "a_1", "iris-retry", "meta-llama/Llama-3.1-8B", "花 \"x\"\n%41?#", "ready", "infer", "x/ready",
		"c/versions/9", strings.Repeat("n", 1024), strings.Repeat("n", 1023),
	} {
		models = append(models, inference.Model{Name: name})
	}
	for _, m := range models {
		require.NoError(t, s.Declare(m))
	}
	for _, m := range slices.Backward(models) {
		escaped := url.PathEscape(m.Name)
		for _, step := range []string{"503", "200"} {
			for _, name := range []string{escaped, strings.ReplaceAll(escaped, "%2F", "/")} {
				if m.Version != "" {
					name += "/versions/" + m.Version
				}
				assert.Equal(t, step, call(s, "GET", "/v2/models/"+name+"/ready")[:3], name)
				assert.Equal(t, step, call(s.Guard(app), "POST", "/v2/models/"+name+"/infer")[:3], name)
			}
			require.NoError(t, s.Loaded(m))
		}
	}
}

func TestMistakesChangeNothing(t *testing.T) {
	reg := healthtest.New(t)
	_, err := inference.New(reg, inference.Config{RetryAfter: -1, Models: []inference.Model{iris, iris, {}, {Name: "a", Version: "1/2"}}})
	for _, want := range []string{"RetryAfter is negative", `"iris" is already declared`, "needs a name", "needs a version"} {
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, reg.Report(health.Readiness).Checks)
	_, err = inference.New(nil, inference.Config{})
	assert.ErrorContains(t, err, "registry is nil")

	s, reg := start(t, inference.Config{})
	assert.ErrorContains(t, s.Loaded(iris), `model "iris" has not been declared`)
	assert.ErrorContains(t, s.Declare(inference.Model{Name: strings.Repeat("n", 1025)}), "1,024 bytes")
	reg.Close()
	assert.ErrorIs(t, s.Declare(iris), health.ErrClosed)
	assert.Contains(t, call(s, "GET", "/v2/models/iris/ready"), "404")
}

func TestAModelWhoseCheckIsOffStillServes(t *testing.T) {
	reg := health.New(health.Config{Env: map[string]string{"HEALTH_MODEL_IRIS_MODE": "off"}})
	defer reg.Close()
	s, err := inference.New(reg, inference.Config{Models: []inference.Model{iris}})
	require.NoError(t, err)
	reg.Start()
	assert.Contains(t, call(s.Guard(app), "POST", "/v2/models/iris/infer"), "503")
	require.NoError(t, s.Loaded(iris))
	assert.Equal(t, "200 app", call(s.Guard(app), "POST", "/v2/models/iris/infer"))
}

func BenchmarkOneModelsProbe(b *testing.B) {
	for _, loading := range []int{1, 2000} {
		b.Run(fmt.Sprint(loading, " others loading"), func(b *testing.B) {
			models := make([]inference.Model, 1+loading)
			for i := range models {
				models[i].Name = fmt.Sprint("m", i)
			}
			s, err := inference.New(healthtest.NewWith(b, health.Config{Logger: slog.New(slog.DiscardHandler)}), inference.Config{Models: models})
			require.NoError(b, err)
			require.NoError(b, s.Loaded(models[0]))
			for b.Loop() {
				call(s, "GET", "/v2/models/m0/ready")
			}
		})
	}
}

func TestMaintenanceReachesAModelsProbe(t *testing.T) {
	iris := inference.Model{Name: "iris"}
	s, reg := start(t, inference.Config{Models: []inference.Model{iris}})
	require.NoError(t, s.Loaded(iris))
	require.NoError(t, reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
	assert.False(t, s.ModelReady(iris))
	require.NoError(t, reg.Override(nil))
	assert.True(t, s.ModelReady(iris))
}

func TestAGroupSeesALaterModelsTrueState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		bert := inference.Model{Name: "Bert/base"}
		reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		s, err := inference.New(reg, inference.Config{Models: []inference.Model{iris}})
		require.NoError(t, errors.Join(err, s.Loaded(iris), s.Declare(bert)))
		group, err := reg.Group("bert", bert.CheckName())
		require.NoError(t, err)
		state := func() string {
			time.Sleep(time.Minute)
			synctest.Wait()
			res, _ := reg.Result(bert.CheckName())
			require.True(t, reg.IsReady())
			return fmt.Sprint(group.IsReady(), " ", res.Status, " ", res.Reason, " ", res.Failures > 0)
		}
		assert.Equal(t, "false pending loading false", state())
		require.NoError(t, s.Loaded(bert))
		assert.Equal(t, "true pass  false", state())
		assert.NotRegexp(t, "WARN|ERROR", logged.String(), "loading is not failing")
		assert.Contains(t, logged.String(), `model \"Bert/base\" is loading`)
		require.NoError(t, s.Failed(bert, nil))
		assert.Equal(t, "false fail model failed true", state())
	})
}

func TestNoModelIsReadyOnAServerThatIsNotLive(t *testing.T) {
	s, reg := start(t, inference.Config{Models: []inference.Model{iris}})
	require.NoError(t, s.Loaded(iris))
	require.NoError(t, reg.Register(health.Check{Name: "loop", Checker: new(health.Gate), Probes: health.Liveness}))
	assert.False(t, s.ModelReady(iris))
	assert.Contains(t, call(s, "GET", "/v2/models/iris/ready"), "503")
}

func TestBehindAServeMuxAModelIsServedOrRefusedWithTheCause(t *testing.T) {
	s, _ := start(t, inference.Config{})
	for _, name := range []string{"s3://bucket/m", "/models/m", "a/../b", "a/./b", ".", "/", "m//"} {
		assert.ErrorContains(t, s.Declare(inference.Model{Name: name}), "can stand in a URL's path", name)
	}
	assert.ErrorContains(t, s.Declare(inference.Model{Name: "m", Version: ".."}), "needs a version")

	mux := http.NewServeMux()
	mux.Handle("/v2/", s.Guard(app))
	server := httptest.NewServer(mux)
	defer server.Close()
	for _, m := range []inference.Model{iris, {Name: "dir/"}, {Name: strings.Repeat("n", 1024), Version: strings.Repeat("v", 128)}} {
		require.NoError(t, errors.Join(s.Declare(m), s.Loaded(m)))
		for _, action := range []string{"/ready", "/infer", "/files/" + strings.Repeat("x/", 3000)} {
			resp, err := http.Get(server.URL + "/v2/models/" + strings.TrimSuffix(m.Name+"/versions/"+m.Version, "/versions/") + action)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			assert.Equal(t, 200, resp.StatusCode, "%.20s%.20s", m.Name, action)
		}
	}
}

func BenchmarkOneLoadedVersion(b *testing.B) {
	for _, versions := range []int{1, 1000} {
		b.Run(fmt.Sprint("of ", versions), func(b *testing.B) {
			s, err := inference.New(healthtest.NewWith(b, health.Config{Logger: slog.New(slog.DiscardHandler)}), inference.Config{})
			require.NoError(b, err)
			for i := range versions {
				require.NoError(b, s.Declare(inference.Model{Name: "iris", Version: fmt.Sprint(i)}))
			}
			require.NoError(b, s.Loaded(inference.Model{Name: "iris", Version: "0"}))
			for b.Loop() {
				s.ModelReady(iris)
			}
		})
	}
}
