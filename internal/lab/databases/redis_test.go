package databases

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/redisprobe"
)

func eachRedis(t *testing.T, test func(*testing.T, *lab.Redis), args ...string) {
	t.Parallel()
	// This user can do all but what is @dangerous, which INFO is.
	args = append(args, "--user", "limited", "on", ">s3cret", "~*", "+@all", "-@dangerous")
	for _, program := range lab.RedisPrograms {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			test(t, lab.StartRedis(t, program, args...))
		})
	}
}

type client struct {
	redis.UniversalClient
	t *testing.T
}

// dial logs in as user, unless that is empty.
func dial(t *testing.T, addr, user string) client {
	options := &redis.Options{Addr: addr, MaxRetries: -1, DialerRetries: 1, ReadTimeout: lab.Patience}
	if user != "" {
		options.Username, options.Password = user, "s3cret"
	}
	rdb := redis.NewClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
	return client{rdb, t}
}

func (c client) probe(cfg redisprobe.Config) *redisprobe.Checker {
	return redisprobe.New(func(ctx context.Context, args ...any) (any, error) { return c.Do(ctx, args...).Result() }, cfg)
}

func (c client) must(command string) string {
	c.t.Helper()
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	reply, err := c.Do(c.t.Context(), args...).Result()
	require.NoError(c.t, err)
	return fmt.Sprint(reply)
}

var (
	reads  = redisprobe.Config{}
	writes = redisprobe.Config{Writes: true}
)

func TestRedisConforms(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		proxy := proxyTo(t, server.Addr)
		conform(t, dial(t, proxy.Addr(), "").probe(redisprobe.Config{Writes: true, MaxWait: maxWait}), proxy)
	})
}

func TestRedisThatIsDownOrLoading(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		admin := dial(t, server.Addr, "")
		require.NoError(t, admin.Eval(t.Context(), "for i = 1, 5000 do redis.call('SET', i, string.rep('x', 1024)) end return 1", nil).Err())
		admin.must("CONFIG SET rdbcompression no")
		admin.must("SAVE")
		server.Stop()
		awaitError(t, admin.probe(reads), "server is unreachable")
		server.Start()
		awaitError(t, admin.probe(reads), "loading")
		_ = fails(t, admin.probe(reads), "server is loading its data")
		_ = fails(t, dial(t, server.Addr, "limited").probe(reads), "server is loading its data")
		admin.must("CONFIG SET key-load-delay 0")
		awaitPass(t, admin.probe(writes))
	}, "--key-load-delay", "20000", "--loading-process-events-interval-bytes", "1024")
}

func TestARedisReplica(t *testing.T) {
	eachRedis(t, func(t *testing.T, primary *lab.Redis) {
		addr := primary.Replica(t).Addr
		admin, limited, reader := dial(t, addr, ""), dial(t, addr, "limited"), dial(t, addr, "reader")
		admin.must("ACL SETUSER limited on >s3cret ~* +@all -@dangerous")
		admin.must("ACL SETUSER reader on >s3cret ~* +@all -@write")
		awaitPass(t, admin.probe(reads))
		for _, user := range []client{admin, limited, reader} {
			require.NoError(t, check(user.probe(reads)))
			_ = fails(t, user.probe(writes), "server is a read-only replica")
		}

		primary.Stop()
		awaitError(t, admin.probe(reads), "lost its primary")
		require.Equal(t, "PONG", admin.must("PING"))
		_ = fails(t, admin.probe(reads), "lost its primary")
		require.NoError(t, check(limited.probe(reads)), "only INFO tells, while stale data is served")
		admin.must("CONFIG SET replica-serve-stale-data no")
		_ = fails(t, limited.probe(reads), "lost its primary")

		admin.must("REPLICAOF NO ONE")
		require.NoError(t, check(admin.probe(writes)))
		require.NoError(t, check(limited.probe(writes)))
	})
}

func TestARedisClusterThatIsDown(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		admin, limited := dial(t, server.Addr, ""), dial(t, server.Addr, "limited")
		admin.must("CLUSTER ADDSLOTSRANGE 0 16383")
		awaitPass(t, admin.probe(writes))
		cluster := client{redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{server.Addr}}), t}
		defer cluster.Close()
		for _, user := range []client{limited, cluster} {
			require.NoError(t, check(user.probe(writes)))
		}

		admin.must("CLUSTER DELSLOTS 7")
		awaitError(t, admin.probe(reads), "cluster is down")
		require.Equal(t, "PONG", admin.must("PING"))
		for _, user := range []client{admin, limited, cluster} {
			_ = fails(t, user.probe(reads), "cluster is down")
		}
		admin.must("ACL SETUSER limited -cluster")
		_ = fails(t, limited.probe(reads), "cluster is down")

		admin.must("CLUSTER ADDSLOTS 7")
		awaitPass(t, cluster.probe(writes))
	}, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
}

func TestRedisThatRefusesWrites(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		admin := dial(t, server.Addr, "")
		for setting, want := range map[string]string{"maxmemory": "out of memory", "min-replicas-to-write": "too few replicas"} {
			admin.must("CONFIG SET " + setting + " 1")
			_ = fails(t, admin.probe(writes), want)
			require.NoError(t, check(admin.probe(reads)))
			admin.must("CONFIG SET " + setting + " 0")
			require.NoError(t, check(admin.probe(writes)))
		}
		assert.Equal(t, "0", admin.must("DBSIZE"), "the check creates no key")

		admin.must("SET mine value")
		require.NoError(t, check(admin.probe(redisprobe.Config{Writes: true, Key: "mine"})))
		assert.Equal(t, "value", admin.must("GET mine"))
		admin.must("LPUSH list value")
		require.NoError(t, check(admin.probe(redisprobe.Config{Writes: true, Key: "list"})))
	})
}

func TestRedisACLs(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		admin, limited := dial(t, server.Addr, ""), dial(t, server.Addr, "limited")
		require.ErrorContains(t, limited.Info(t.Context()).Err(), "NOPERM")
		require.NoError(t, check(limited.probe(writes)))

		admin.must("ACL SETUSER limited resetkeys ~app:*")
		require.NoError(t, check(limited.probe(reads)))
		warns(t, limited.probe(writes), "cannot tell whether the server accepts writes")
		admin.must("ACL SETUSER limited -ping")
		warns(t, limited.probe(reads), "cannot tell whether the server works")
		require.NoError(t, check(limited.probe(redisprobe.Config{Writes: true, Key: "app:health"})))

		assert.NotContains(t, fails(t, dial(t, server.Addr, "stranger").probe(reads), "refused the credentials").Error(), "s3cret")
		admin.must("CONFIG SET requirepass other")
		_ = fails(t, dial(t, server.Addr, "").probe(reads), "refused the credentials")
	})
}

func TestAnOptionalCacheWarnsEvenWhenItHangs(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		proxy := proxyTo(t, server.Addr)
		probe := dial(t, proxy.Addr(), "").probe(redisprobe.Config{Optional: true}) // the client ignores its context
		require.NoError(t, check(probe))

		proxy.Blackhole()
		err := checkWithin(probe, brief)
		require.ErrorIs(t, err, health.ErrTimeout)
		require.True(t, health.IsDegraded(err))
		require.NoError(t, proxy.Heal())
		require.NoError(t, check(probe))

		proxy.Refuse()
		awaitError(t, probe, "server is unreachable")
		warns(t, probe, "server is unreachable")
	})
}

// By default go-redis tries again several times, which must leave time to say why.
func TestAClientWithDefaultOptionsStillGivesTheCause(t *testing.T) {
	eachRedis(t, func(t *testing.T, primary *lab.Redis) {
		replica := primary.Replica(t)
		rdb := client{redis.NewClient(&redis.Options{Addr: replica.Addr}), t}
		defer rdb.Close()
		probe := rdb.probe(writes)
		inUsualTime := health.CheckerFunc(func(context.Context) error { return checkWithin(probe, 3*time.Second) })
		awaitError(t, inUsualTime, "server is a read-only replica")
		replica.Stop()
		awaitError(t, inUsualTime, "server is unreachable")
	})
}

func TestRedisThatIsBusyOrCannotSave(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		admin := dial(t, server.Addr, "")
		killed := make(chan error, 1)
		go func() { killed <- admin.Eval(t.Context(), "while true do end", nil).Err() }()
		awaitError(t, admin.probe(reads), "server is busy with a script")
		admin.must("SCRIPT KILL")
		require.Error(t, <-killed)
		require.NoError(t, check(admin.probe(reads)))

		require.NoError(t, os.RemoveAll(admin.ConfigGet(t.Context(), "dir").Val()["dir"]))
		require.NoError(t, admin.ConfigSet(t.Context(), "save", "3600 1").Err())
		admin.must("BGSAVE")
		awaitError(t, admin.probe(writes), "server cannot save its data")
		require.NoError(t, admin.Exists(t.Context(), "key").Err())
		require.NoError(t, check(admin.probe(reads)), "reads still work")
	}, "--busy-reply-threshold", "10")
}

func TestRedisThatTakesNoMoreClients(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		app := dial(t, server.Addr, "")
		awaitPass(t, app.probe(reads))
		app.must("CONFIG SET maxclients 1")
		require.NoError(t, check(app.probe(reads)))

		// The server hangs up as it refuses, so a client may never read why.
		err := fails(t, dial(t, server.Addr, "").probe(reads), "server ")
		assert.Contains(t, []string{"too many connections", "unreachable"}, health.ReasonOf(err))
	})
}
