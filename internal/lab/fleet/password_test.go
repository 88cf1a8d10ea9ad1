package fleet

import (
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/sqlprobe"
	"github.com/health/health/witness"
)

// The worst case: one replica loses its connection as the password changes. The fault is its own
// until the others have lost theirs.
func TestAChangedPasswordIsFoundToBeShared(t *testing.T) {
	t.Parallel()
	db := lab.StartPostgres(t)
	connector, err := pq.NewConnector(lab.PostgresURL(db.Addr))
	require.NoError(t, err)

	var muxes [3]http.ServeMux
	var urls []string
	for i := range muxes {
		server := httptest.NewServer(&muxes[i])
		t.Cleanup(server.Close)
		urls = append(urls, server.URL+"/witness")
	}
	var replicas []*health.Registry
	var pools []*sql.DB
	for i := range muxes {
		pools = append(pools, sql.OpenDB(connector))
		t.Cleanup(func() { _ = pools[i].Close() })
		probe := sqlprobe.New(pools[i], sqlprobe.Config{})
		reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(t.Output(), nil)).With("replica", i)})
		fleet, err := witness.NewFleet(reg, witness.Config{Peers: witness.Static(urls...)})
		require.NoError(t, err)
		muxes[i].Handle("/witness", fleet)
		require.NoError(t, reg.Register(health.Check{Name: "db", Checker: fleet.Guard("db", probe), Grace: 30 * time.Second, Timeout: 5 * time.Second}))
		replicas = append(replicas, reg)
	}
	allServe := func() bool {
		return !slices.ContainsFunc(replicas, func(r *health.Registry) bool { return !r.IsReady() })
	}
	finds := func(reg *health.Registry, want error) func() bool {
		return func() bool {
			require.True(t, allServe())
			res, _ := reg.Result("db")
			return errors.Is(res.Err, want)
		}
	}
	lab.Await(t, "all serve", allServe)

	db.Exec("ALTER USER app PASSWORD 'second'")
	pools[0].SetMaxIdleConns(0)
	lab.Await(t, "the first takes the fault for its own", finds(replicas[0], witness.ErrCutOff))
	for i, reg := range replicas[1:] {
		require.NoError(t, pools[1+i].Ping())
		res, _ := reg.Result("db")
		require.NoError(t, res.Err)
		pools[1+i].SetMaxIdleConns(0)
	}
	for _, reg := range replicas {
		lab.Await(t, "the fault is shared", finds(reg, witness.ErrSharedOutage))
	}
}
