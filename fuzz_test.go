package health_test

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func FuzzVariables(f *testing.F) {
	for _, value := range []string{"", "on", " 'Observe'\r\n", "1.5 min", "-1", "0", "9223372036.9", "“30”", "\xff"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, name := range []string{"FLAG", "HEALTH_A_MODE", "HEALTH_A_GRACE", "HEALTH_A_INTERVAL", "HEALTH_A_SUCCESS_THRESHOLD"} {
			read := func(value string) (health.Result, error) {
				reg := health.New(health.Config{Env: vars{name: value}})
				err := reg.Register(health.Check{Name: "a", Checker: passing(), Flag: "FLAG"})
				res, registered := reg.Result("a")
				require.Equal(t, err == nil, registered)
				return health.Result{Mode: res.Mode, Grace: res.Grace}, err
			}
			res, err := read(value)
			if err != nil {
				require.ErrorContains(t, err, name+`="`)
				require.Less(t, len(err.Error()), 1024)
				continue
			}
			require.GreaterOrEqual(t, res.Grace, time.Duration(0))
			dressed, err := read(` "` + value + "\"\r\n")
			require.NoError(t, err)
			require.Equal(t, res, dressed)
		}
	})
}

func FuzzRequest(f *testing.F) {
	f.Add("", "*/*", "down")
	f.Add("verbose&exclude=a&exclude=%0A[-]x", "text/plain;q=0.5,application/json;q=", "a\nb")
	f.Add("format=JSON&exclude=%ff\"&%zz", "application/health+json;q=1.5e9", "\x00\"\\\u2028<")
	var gate health.Gate
	reg := health.New(health.Config{Env: vars{}, Logger: slog.New(slog.DiscardHandler), ShowErrors: showAll.ShowErrors})
	defer reg.Close()
	require.NoError(f, reg.Register(health.Check{Name: "a", Checker: &gate}))
	reg.Start()
	f.Fuzz(func(t *testing.T, query, accept, errorText string) {
		gate.Shut(errors.New(errorText))
		req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		req.URL.RawQuery, req.Header["Accept"] = query, []string{accept}
		reg.ReadyHandler().ServeHTTP(w, req)

		body := w.Body.String()
		require.Contains(t, []int{200, 503}, w.Code)
		require.True(t, w.Code == 503 || strings.Contains(query, "exclude") || strings.Contains(query, "%"), "only an exclusion can make it pass")
		require.True(t, utf8.ValidString(body))
		require.False(t, strings.ContainsFunc(body, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }))
		require.LessOrEqual(t, strings.Count(body, "\n"), 3, "the check, the warning and the verdict")
		if w.Header().Get("Content-Type") == "application/health+json" {
			var doc struct{ Status string }
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &doc))
			require.Equal(t, w.Code == 503, doc.Status == "fail")
		}
	})
}
