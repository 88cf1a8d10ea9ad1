package main

// The manual's recipes for routers are tested here, where other projects may be imported.

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
)

func mountReadiness(reg *health.Registry, r chi.Router, g *gin.Engine, e *echo.Echo) {
	r.Handle("/readyz", reg.ReadyHandler())
	g.Any("/readyz", gin.WrapH(reg.ReadyHandler()))
	e.Any("/readyz", echo.WrapHandler(reg.ReadyHandler()))
}

func mountAll(reg *health.Registry, r chi.Router) {
	probes := http.NewServeMux()
	reg.Mount(probes)
	for _, path := range []string{"/readyz", "/livez", "/startupz"} {
		r.Handle(path, probes)
		r.Handle(path+"/*", probes)
	}
}

func TestTheRoutersPassOnTheVerdict(t *testing.T) {
	var db health.Gate
	reg := healthtest.New(t, health.Check{Name: "db", Checker: &db})
	r, g, e, all := chi.NewRouter(), gin.New(), echo.New(), chi.NewRouter()
	mountReadiness(reg, r, g, e)
	mountAll(reg, all)
	for router, paths := range map[http.Handler][]string{r: {"/readyz"}, g: {"/readyz"}, e: {"/readyz"}, all: {"/readyz", "/readyz/", "/readyz/db"}} {
		server := httptest.NewServer(router)
		for want, set := range map[int]func(){200: db.Open, 503: func() { db.Shut(nil) }} {
			set()
			for _, path := range paths {
				for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions} {
					req, err := http.NewRequest(method, server.URL+path, nil)
					require.NoError(t, err)
					resp, err := server.Client().Do(req)
					require.NoError(t, err)
					require.NoError(t, resp.Body.Close())
					assert.Equal(t, want, resp.StatusCode, "%T: %s %s", router, method, path)
				}
			}
		}
		server.Close()
	}
}

func TestTheManualShowsThisCode(t *testing.T) {
	page, err := os.ReadFile("../../../docs/recipes.md")
	require.NoError(t, err)
	var code []byte
	for _, file := range []string{"routers_test.go", "traffic_test.go"} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		code = append(code, text...)
	}
	blocks := regexp.MustCompile("(?s)```go routers\n(.*?)```").FindAllSubmatch(page, -1)
	require.Len(t, blocks, 3)
	for _, block := range blocks {
		assert.Contains(t, string(code), string(block[1]))
	}
}
