//go:build unix

package manual

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/httpprobe"
	"github.com/health/health/internal/lab"
)

func checkSearch(reg *health.Registry, addr string) error {
	search := httpprobe.New("http://"+addr+"/_cluster/health", httpprobe.Config{
		Judge: func(resp *http.Response) error {
			var cluster struct{ Status string }
			if err := json.NewDecoder(resp.Body).Decode(&cluster); err != nil {
				return err
			}
			if cluster.Status != "green" && cluster.Status != "yellow" {
				return fmt.Errorf("the cluster is %q", cluster.Status)
			}
			return nil
		},
	})
	return reg.Register(health.Check{Name: "search", Checker: search, Grace: time.Minute})
}

func TestTheSearchRecipeAgainstOpenSearch(t *testing.T) {
	t.Parallel()
	copied(t, "search_test.go", strings.Replace(block(t, "sidecars.md", "search := "), "search:9200", `"+addr+"`, 1))
	addr, server := lab.OpenSearch(t, "green") // a name that would fool a search for text
	reg := healthtest.New(t)
	require.NoError(t, checkSearch(reg, addr))

	change := func(method, index, settings, becomes string) {
		req, err := http.NewRequest(method, "http://"+addr+"/"+index, strings.NewReader(settings))
		require.NoError(t, err)
		req.Header.Set("Content-Type", "application/json")
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, http.StatusOK, resp.StatusCode)
		lab.Await(t, "the cluster answers 200 and "+becomes, func() bool {
			code, body := lab.Get("http://" + addr + "/_cluster/health")
			return code == http.StatusOK && strings.Contains(body, `"status":"`+becomes+`"`)
		})
	}
	finds := func(status health.Status, text string) {
		lab.Await(t, "the check says "+text, func() bool {
			require.NoError(t, reg.Refresh(t.Context()))
			res, _ := reg.Result("search")
			return res.Status == status && strings.Contains(fmt.Sprint(res.Err), text)
		})
		assert.True(t, reg.IsReady(), "its grace has not run out")
	}
	finds(health.Pass, "<nil>")
	change(http.MethodPut, "lonely", `{"settings": {"number_of_replicas": 1}}`, "yellow")
	finds(health.Pass, "<nil>")
	change(http.MethodPut, "homeless?wait_for_active_shards=0", `{"settings": {"routing.allocation.require._name": "no such node"}}`, "red")
	finds(health.Warn, `the cluster is "red"`)
	change(http.MethodDelete, "homeless", "", "yellow")
	finds(health.Pass, "<nil>")

	require.NoError(t, server.Signal(syscall.SIGSTOP))
	finds(health.Warn, "timed out")
	require.NoError(t, server.Signal(syscall.SIGCONT))
	finds(health.Pass, "<nil>")
}
