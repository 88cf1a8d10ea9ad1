package inference_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/inference"
)

func FuzzPaths(f *testing.F) {
	f.Add("iris", "", "iris/versions//ready")
	f.Add("org/model", "2", "org/model/versions/2")
	f.Add("a/versions/1", "ready", "/infer")
	f.Add("\x00/", "\xff", "////")
	f.Fuzz(func(t *testing.T, name, version, path string) {
		reg := health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})
		defer reg.Close()
		reg.Start()
		model := inference.Model{Name: name, Version: version}
		s, err := inference.New(reg, inference.Config{Models: []inference.Model{model}})
		if err != nil {
			require.ErrorContains(t, err, "needs a", "only the stated limits refuse a model")
			return
		}
		get := func(path string) int {
			req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			req.URL.Path = "/v2/models/" + path
			s.Guard(app).ServeHTTP(w, req)
			require.True(t, w.Body.String() == "app" || json.Valid(w.Body.Bytes()))
			return w.Code
		}
		if version != "" {
			name += "/versions/" + version
		}
		if path != "stats" {
			require.Contains(t, []int{404, 503}, get(path), "nothing is ready")
		}
		require.Equal(t, []int{503, 503}, []int{get(name + "/ready"), get(name + "/infer")})
		require.NoError(t, s.Loaded(model))
		require.Contains(t, []int{404, 200}, get(path))
		require.Equal(t, []int{200, 200}, []int{get(name + "/ready"), get(name + "/infer")})
	})
}
