package databases

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	redigo "github.com/gomodule/redigo/redis"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/health/health/internal/lab"
	"github.com/health/health/redisprobe"
)

func viaRedigo(pool *redigo.Pool) redisprobe.Do {
	return func(ctx context.Context, args ...any) (any, error) {
		conn, err := pool.GetContext(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		return redigo.DoContext(conn, ctx, fmt.Sprint(args[0]), args[1:]...)
	}
}

func viaValkey(client valkey.Client) redisprobe.Do {
	return func(ctx context.Context, args ...any) (any, error) {
		command := client.B().Arbitrary()
		for _, arg := range args {
			command = command.Args(fmt.Sprint(arg))
		}
		return client.Do(ctx, command.Build()).ToAny()
	}
}

func TestTheAdaptersHereAreTheManuals(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return strings.ReplaceAll(string(text), "\r", "")
	}
	blocks := regexp.MustCompile("(?s)```go\n(func via.*?)```").FindAllStringSubmatch(read("../../../docs/redis.md"), -1)
	require.Len(t, blocks, 2)
	for _, block := range blocks {
		assert.Contains(t, read("clients_test.go"), block[1])
	}
}

// A link is a user's client of one kind.
type link func(t *testing.T, addr, user string) redisprobe.Do

var links = map[string]link{
	"go-redis": func(t *testing.T, addr, user string) redisprobe.Do {
		c := dial(t, addr, user)
		return func(ctx context.Context, args ...any) (any, error) { return c.Do(ctx, args...).Result() }
	},
	"redigo": func(t *testing.T, addr, user string) redisprobe.Do {
		pool := &redigo.Pool{MaxIdle: 1, DialContext: func(ctx context.Context) (redigo.Conn, error) {
			return redigo.DialContext(ctx, "tcp", addr, redigo.DialUsername(user), redigo.DialPassword("s3cret"))
		}}
		t.Cleanup(func() { _ = pool.Close() })
		return viaRedigo(pool)
	},
	"valkey-go": func(t *testing.T, addr, user string) redisprobe.Do {
		c, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{addr}, Username: user, Password: "s3cret"})
		require.NoError(t, err)
		t.Cleanup(c.Close)
		return viaValkey(c)
	},
}

// clients returns a probe for each client, as a user who may do all and one who may not.
func clients(t *testing.T, addr string, cfg redisprobe.Config) map[string]*redisprobe.Checker {
	admin := dial(t, addr, "")
	admin.must("ACL SETUSER full on >s3cret ~* +@all")
	admin.must("ACL SETUSER limited on >s3cret ~* +@all -@dangerous")
	probes := map[string]*redisprobe.Checker{}
	for name, link := range links {
		for _, user := range []string{"full", "limited"} {
			probes[name+" "+user] = redisprobe.New(link(t, addr, user), cfg)
		}
	}
	return probes
}

func TestEachClientGivesTheSameVerdict(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		admin, readers, writers := dial(t, server.Addr, ""), clients(t, server.Addr, reads), clients(t, server.Addr, writes)
		for name := range readers {
			require.NoError(t, check(readers[name]), name)
			require.NoError(t, check(writers[name]), name)
		}
		admin.must("CONFIG SET maxmemory 1")
		for name := range readers {
			require.NoError(t, check(readers[name]), name)
			_ = fails(t, writers[name], "out of memory")
		}
		admin.must("CONFIG SET maxmemory 0")
		admin.must("REPLICAOF " + strings.Replace(lab.Addr(t), ":", " ", 1))
		for name := range links {
			_ = fails(t, readers[name+" full"], "lost its primary")
			_ = fails(t, writers[name+" limited"], "read-only replica")
		}
		server.Stop()
		for name := range links {
			awaitError(t, readers[name+" full"], "unreachable")
		}
	})
}

func TestEachClientSeesThatAClusterIsDown(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		admin := dial(t, server.Addr, "")
		admin.must("CLUSTER ADDSLOTSRANGE 0 16383")
		awaitPass(t, admin.probe(writes))
		probes := clients(t, server.Addr, writes)
		for name, probe := range probes {
			require.NoError(t, check(probe), name)
		}
		admin.must("CLUSTER DELSLOTS 7")
		awaitError(t, admin.probe(reads), "cluster is down")
		for _, probe := range probes {
			_ = fails(t, probe, "cluster is down")
		}
	}, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
}

func TestWorkersThatFillTheClientsPoolAreAWarning(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		rdb := client{redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 2, PoolTimeout: brief / 10, MaxRetries: -1}), t}
		defer rdb.Close()
		patient, hasty := rdb.probe(reads), rdb.probe(redisprobe.Config{MaxWait: maxWait})
		require.NoError(t, check(patient))
		awaitPass(t, hasty)
		for range 2 {
			go rdb.BLPop(t.Context(), 0, "jobs")
		}
		admin := dial(t, server.Addr, "")
		lab.Await(t, "both wait", func() bool { return strings.Contains(admin.must("INFO clients"), "blocked_clients:2") })
		warnsOfSilence(t, patient)
		awaitSilence(t, hasty)
		admin.must("LPUSH jobs one")
		awaitPass(t, hasty)
	})
}

func TestAProxyThatHangsUpOnInfo(t *testing.T) {
	eachRedis(t, func(t *testing.T, server *lab.Redis) {
		addr := server.Twemproxy(t)
		pool := &redigo.Pool{MaxIdle: 1, Dial: func() (redigo.Conn, error) { return redigo.Dial("tcp", addr) }}
		defer pool.Close()
		var infos int
		probe := redisprobe.New(func(ctx context.Context, args ...any) (any, error) {
			if args[0] == "INFO" {
				infos++
			}
			return viaRedigo(pool)(ctx, args...)
		}, writes)
		for range 3 {
			require.NoError(t, check(probe))
		}
		assert.Equal(t, 1, infos)
		server.Stop()
		_ = fails(t, probe, "")
	})
}
