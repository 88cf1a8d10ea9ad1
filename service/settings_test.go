package service_test

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

func write(t *testing.T, dir, name, value string) {
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(value), 0o600))
}

func transportTo(r *healthtest.Replica) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return r.Dial(ctx, addr) }}
}

// A filedFleet is one whose replicas each follow a directory of their own.
type filedFleet struct {
	replicas []*healthtest.Replica
	dirs     []string
	dbs      [3]healthtest.Fake
	log      logBook
}

func newFiledFleet(t *testing.T, files map[string]string) *filedFleet {
	f := new(filedFleet)
	f.replicas = healthtest.Fleet(t, 3, func(i int, cfg service.Config) (*service.Service, http.Handler) {
		f.dirs = append(f.dirs, t.TempDir())
		for name, value := range files {
			write(t, f.dirs[i], name, value)
		}
		cfg.Dirs, cfg.Health.Logger = f.dirs[i:], slog.New(slog.NewTextHandler(&f.log, nil))
		svc := service.New(cfg)
		svc.Needs("db", &f.dbs[i])
		return svc, nil
	})
	return f
}

// leavesWhenCutOff reports whether a replica gets its peers' votes.
func (f *filedFleet) leavesWhenCutOff(i int) bool {
	f.dbs[i].Fail(errDown)
	time.Sleep(time.Minute)
	left := !f.replicas[i].Registry().IsReady()
	f.dbs[i].Pass()
	time.Sleep(10 * time.Second)
	return left
}

func TestANewTokenIsFollowedAndTheOldOneLastsForSomeMinutes(t *testing.T) {
	for _, old := range []string{"old\n", ""} {
		synctest.Test(t, func(t *testing.T) {
			f := newFiledFleet(t, map[string]string{"HEALTH_PEER_TOKEN": old})
			write(t, f.dirs[0], "HEALTH_PEER_TOKEN", "new\n")
			assert.True(t, f.leavesWhenCutOff(0), "it is heard by peers that have only the old token")
			assert.True(t, f.leavesWhenCutOff(1), "and it hears them")
			withOldToken := request(http.MethodGet, "http://replica:80/witness", "Authorization", "Bearer "+strings.TrimSpace(old))
			assert.Contains(t, fetch(transportTo(f.replicas[0]), withOldToken), " 200 ")
			time.Sleep(3 * time.Minute)
			assert.Contains(t, fetch(transportTo(f.replicas[0]), withOldToken), " 401 ")

			write(t, f.dirs[1], "HEALTH_PEER_TOKEN", "new")
			write(t, f.dirs[2], "HEALTH_PEER_TOKEN", `"new"`)
			time.Sleep(10 * time.Minute)
			assert.True(t, f.leavesWhenCutOff(1))
		})
	}
}

func TestNewPeersAreFollowedAndBadOnesChangeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFiledFleet(t, map[string]string{"HEALTH_PEERS": "gone-1:80, gone-2:80"})
		assert.False(t, f.leavesWhenCutOff(0))
		write(t, f.dirs[0], "HEALTH_PEERS", "replica-1:80;replica-2:80")
		assert.True(t, f.leavesWhenCutOff(0))

		for value, cause := range map[string]string{
			"replica-1, replica-2":            `HEALTH_PEERS: peer 1: \"replica-1\" needs a port`,
			strings.Repeat("replica:80,", 99): "HEALTH_PEERS: its file holds more than 1 KiB",
		} {
			write(t, f.dirs[0], "HEALTH_PEERS", value)
			assert.True(t, f.leavesWhenCutOff(0))
			assert.Contains(t, f.log.String(), cause)
			res, _ := f.replicas[0].Registry().Result("variables")
			assert.Equal(t, "bad variables", res.Reason)
		}
	})
}

func TestASettingThatCannotTakeEffectIsNamedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		_, log := one(t, map[string]string{"HEALTH_DIRS": dir + ":/no/such/dir"}, nil, func(*service.Service) {})
		write(t, dir, "HEALTH_PROBE_ADDR", "8081")
		write(t, dir, "HEALTH_PEERS", "a:80,b:80")
		time.Sleep(time.Hour)
		for _, text := range []string{
			"dir=/no/such/dir",
			`read only when the process starts" variable=HEALTH_PROBE_ADDR`,
			`token stay" error="HEALTH_PEERS: a replica that has started without peers needs a restart`,
		} {
			assert.Equal(t, 1, strings.Count(log.String(), text), text)
		}
	})
}

func TestUnusablePeersAndTokensAreNamedWithTheirCause(t *testing.T) {
	big := t.TempDir()
	write(t, big, "HEALTH_PEER_TOKEN", strings.Repeat("x", 2000))
	for want, env := range map[string]map[string]string{
		"HEALTH_PEER_TOKEN must be printable":               {"HEALTH_PEER_TOKEN": "two words"},
		"HEALTH_PEER_TOKEN: its file holds more than 1 KiB": {"HEALTH_DIRS": big},
		`HEALTH_PEERS: peer 2: "b:80a" needs a port`:        {"HEALTH_PEERS": "a:80 b:80a"},
		"HEALTH_PEERS: peer 1: the URL is not of the form":  {"HEALTH_PEERS": "tcp://a:80"},
		`HEALTH_KILL_AFTER="soon": want a duration`:         {"HEALTH_KILL_AFTER": "soon"},
	} {
		all := map[string]string{"HEALTH_PEERS": "a:80"}
		maps.Copy(all, env)
		err := onSockets(t, service.Config{Health: health.Config{Env: all}}).Run(t.Context(), new(http.Server))
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "\n", "nothing else is blamed")
	}
}

func TestWhatIsAddedAfterRunCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, log := one(t, nil, nil, func(*service.Service) {})
		var db healthtest.Fake
		var routes cache
		var steps atomic.Int32
		db.Fail(errDown)
		r.Needs("db", &db)
		assert.False(t, r.Registry().IsReady())
		r.Keeps("routes", &routes)
		r.Loop("consumer", func(context.Context) error { steps.Add(1); time.Sleep(time.Second); return nil }, "db")
		r.Serve(":81", &http.Server{Handler: echoPath})
		r.Wants("cache", nil)
		db.Pass()
		time.Sleep(10 * time.Second)

		assert.True(t, r.Registry().IsReady())
		assert.True(t, routes.running.Load())
		assert.Positive(t, steps.Load())
		assert.Equal(t, "HTTP/1.1 200 app /", fetch(transportTo(r), request(http.MethodGet, "http://replica:81")))
		assert.Regexp(t, `added after Run is refused.*cache`, log.String())
		require.NoError(t, r.Stop())
		assert.False(t, routes.running.Load())
	})
}

// A slowToValidate checker is still being added when Run begins.
type slowToValidate struct{ healthtest.Fake }

func (*slowToValidate) Validate() error { time.Sleep(time.Second); return nil }

func TestWhatIsAddedAsRunBeginsCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(slowToValidate)
		db.Fail(errDown)
		r, _ := one(t, nil, nil, func(svc *service.Service) {
			go svc.Needs("db", db)
			synctest.Wait()
		})
		time.Sleep(2 * time.Second)
		assert.False(t, r.Registry().IsReady())
	})
}

func TestASharedCheckThatIsNotGuardedIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFiledFleet(t, nil)
		require.NoError(t, f.replicas[0].Registry().Register(
			health.Check{Name: "queue", Checker: new(healthtest.Fake)},
			health.Check{Name: "cache", Checker: health.Optional(new(healthtest.Fake))},
			health.Check{Name: "warm", Checker: new(health.Gate)},
		))
		time.Sleep(time.Minute)
		assert.Equal(t, 1, strings.Count(f.log.String(), "is not guarded"))
		assert.Contains(t, f.log.String(), `add it with Service.Needs instead" check=queue`)
	})
}
