package databases

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/sqlprobe"
)

func TestPostgresConforms(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		proxy := proxyTo(t, pg.Addr)
		conform(t, open(t, lab.PostgresURL(proxy.Addr()), 4).probe(sqlprobe.PostgresWritable, maxWait), proxy)
	})
}

func TestABusyPoolWarnsAndALeakFails(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		a := open(t, lab.PostgresURL(pg.Addr), 2)
		patient, hasty := a.writer(), a.probe("", maxWait)
		require.NoError(t, check(patient))
		stop := a.work(10, "SELECT pg_sleep(0.2)", 0)
		stays(t, 2*maxWait, patient)
		worked, failed := stop()
		assert.True(t, worked > 0 && failed == 0)

		awaitPass(t, hasty)
		_, release := a.hold(2)
		warnsOfSilence(t, patient)
		awaitSilence(t, hasty)
		require.False(t, a.gets(insert))
		release()
		awaitPass(t, hasty)
	})
}

func TestSilentConnections(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		proxy := proxyTo(t, pg.Addr)
		a := open(t, lab.PostgresURL(proxy.Addr()), 3)
		probe := a.probe(sqlprobe.PostgresWritable, maxWait)
		awaitPass(t, probe)
		proxy.Sever()
		warnsOfSilence(t, probe)
		awaitPass(t, probe) // on another connection

		proxy.Blackhole() // new ones too
		awaitSilence(t, probe)
		require.False(t, a.gets(insert))
		require.NoError(t, proxy.Heal())
		awaitPass(t, probe)
	})
}

func TestAQueryThatBlocksLeavesTheApplicationItsPool(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		a := open(t, lab.PostgresURL(pg.Addr), 4)
		probe := a.probe("SELECT true FROM pg_sleep(60)", 12*time.Second)
		lab.Hold(t, 9*time.Second, "few connections are the probe's", func() bool {
			_ = checkWithin(probe, brief)
			return a.db.Stats().InUse <= 2
		})
	})
}

func TestAfterAFailoverThePoolIsMended(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		standby, name := pg.Standby(t), proxyTo(t, pg.Addr)
		a := open(t, lab.PostgresURL(name.Addr()), 6)
		probe := a.writer()
		require.NoError(t, check(probe))
		require.Zero(t, a.failures(6, insert))

		pg.Exec("ALTER SYSTEM SET default_transaction_read_only = on")
		pg.Exec("SELECT pg_reload_conf()")
		standby.Promote()
		name.Redirect(standby.Addr)
		lab.Await(t, "every write fails", func() bool { return a.failures(6, insert) == 6 })
		conns, release := a.hold(1) // one is in use meanwhile
		require.NoError(t, check(probe))
		_, err := conns[0].ExecContext(t.Context(), insert)
		require.Error(t, err)
		release()
		_ = check(probe)
		awaitPass(t, probe)
		assert.Zero(t, a.failures(6, insert))

		name.Redirect(pg.Addr) // there is no primary behind the name
		standby.Exec(dropConnections)
		_ = fails(t, probe, "does not accept writes")
		_ = fails(t, probe, "does not accept writes")
		assert.False(t, a.gets(insert))
		assert.NoError(t, check(a.probe("", 0)), "a service that reads stays")
		name.Redirect(standby.Addr)
		awaitPass(t, probe)
		assert.Zero(t, a.failures(6, insert))
	})
}

func TestAStandbyFailsAServiceThatWritesUntilItIsPromoted(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		standby := pg.Standby(t)
		probe := open(t, lab.PostgresURL(standby.Addr), 2).writer()
		_ = fails(t, probe, "does not accept writes")
		standby.Promote()
		require.NoError(t, check(probe))
	})
}

func TestPostgresFaultsAreToldApart(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		a := open(t, lab.PostgresURL(pg.Addr), 4)
		for query, want := range map[string]string{
			"SELECT 0":                "query gave false",
			"SELECT NULL":             "NULL or no row",
			"SELECT true WHERE false": "NULL or no row",
			"SELECT true, true":       "query failed",
			"SELECT 1 FROM nowhere":   `relation "nowhere" does not exist`,
		} {
			_ = fails(t, a.probe(query, 0), want)
		}
		for _, query := range []string{"SELECT 1", "\n\tselect true;\n", " "} {
			assert.NoError(t, check(a.probe(query, 0)), query)
		}

		probe := a.writer()
		require.Zero(t, a.failures(4, insert))
		pg.Stop()
		pg.Start()
		require.NoError(t, check(probe), "a restart between two attempts is no failure")
		pg.Stop()
		assert.NotContains(t, fails(t, probe, "database is unreachable").Error(), lab.PostgresPassword)
		pg.Start()
		require.NoError(t, check(probe))
	})
}

func TestAServerThatTakesNoNewConnection(t *testing.T) {
	for reason, statement := range map[string]string{"credentials refused": "PASSWORD 'second'", "too many connections": "CONNECTION LIMIT 0"} {
		t.Run(reason, func(t *testing.T) {
			eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
				a := open(t, lab.PostgresURL(pg.Addr), 4)
				probe := a.writer()
				require.NoError(t, check(probe))
				pg.Exec("ALTER USER app " + statement)
				stays(t, time.Second, probe)
				require.True(t, a.gets(insert))
				awaitPass(t, probe)

				_, release := a.hold(1) // the only connection is in use when the probe comes
				time.AfterFunc(brief, release)
				err := check(probe)
				require.True(t, err == nil || health.IsDegraded(err), err)

				pg.Exec(dropConnections)
				err = fails(t, probe, "database")
				assert.Equal(t, reason, health.ReasonOf(err))
				assert.NotContains(t, err.Error(), lab.PostgresPassword)
				assert.False(t, a.gets(insert))
			})
		})
	}
}

func TestConnectionsThatCannotBeReplacedAreKept(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		a := open(t, lab.PostgresURL(pg.Addr), 8)
		probe := a.writer()
		require.Zero(t, a.failures(4, insert))
		require.NoError(t, check(probe))
		pg.Exec("ALTER USER app PASSWORD 'second'")
		pg.Exec("ALTER SYSTEM SET default_transaction_read_only = on")
		pg.Exec("SELECT pg_reload_conf()")
		lab.Await(t, "every write fails", func() bool { return a.failures(4, insert) == 4 })
		for range 10 {
			_ = fails(t, probe, "does not accept writes")
		}
		pg.Exec("ALTER SYSTEM RESET ALL")
		pg.Exec("SELECT pg_reload_conf()")
		awaitPass(t, probe)
		lab.Await(t, "all four work", func() bool { return a.failures(4, insert) == 0 })
	})
}

func TestALeakThatFillsTheServerFails(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		pg.Exec("ALTER USER app CONNECTION LIMIT 3")
		a := open(t, lab.PostgresURL(pg.Addr), 100)
		probe := a.probe("", maxWait)
		awaitPass(t, probe)
		_, release := a.hold(3)
		defer release()
		lab.Await(t, "it fails", func() bool {
			err := checkWithin(probe, brief)
			return !health.IsDegraded(err) && assert.ErrorContains(t, err, "too many connections")
		})
		assert.False(t, a.gets(insert))
	})
}

func TestSeveralHosts(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		first := proxyTo(t, pg.Addr)
		dsn := func(options string) string {
			_, one, _ := net.SplitHostPort(first.Addr())
			_, other, _ := net.SplitHostPort(pg.Addr)
			return "host=127.0.0.1,127.0.0.1 port=" + one + "," + other + " user=app password=" + lab.PostgresPassword + " " + options
		}
		first.Blackhole()
		probe := open(t, dsn("dbname=app sslmode=disable connect_timeout=2"), 2).writer()
		lab.Await(t, "the slow dial ends", func() bool { return checkWithin(probe, brief) == nil })

		first.Refuse()
		err := fails(t, open(t, dsn("dbname=parser sslmode=require"), 2).writer(), "refused")
		assert.Regexp(t, "TLS|SSL", err.Error())
		assert.NotContains(t, err.Error(), lab.PostgresPassword)
	})
}

func TestAMalformedDSNIsNotRepeated(t *testing.T) {
	for _, dsn := range []string{
		"postgres://app:s3cret/s3cret@127.0.0.1:1/app",
		"postgres://app:s3cret%zz@127.0.0.1:1/app",
		"host=127.0.0.1 port=1 password=one s3cret",
	} {
		probe := openWith("pgx")(t, dsn, 1).writer() // it parses when it connects
		assert.NotContains(t, fails(t, probe, "connection string").Error(), "s3cret")
	}
}

func TestPgBouncer(t *testing.T) {
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) {
			eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
				size := map[string]string{"session": "12", "transaction": "2"}[mode]
				url := lab.PostgresURL(pg.PgBouncer(t, "pool_mode="+mode, "default_pool_size="+size, "max_client_conn=12"))
				if strings.HasSuffix(t.Name(), "/pgx") {
					url += "&default_query_exec_mode=exec"
				}
				wrong := fails(t, open(t, strings.Replace(url, "first", "wrong", 1), 1).writer(), "authentication failed")
				assert.Equal(t, "credentials refused", health.ReasonOf(wrong))

				// Three replicas fill it to its limit of clients, and queue for its servers.
				var probes []health.Checker
				var apps []app
				var stops []func() (int64, int64)
				for range 3 {
					a := open(t, url, 4)
					require.Zero(t, a.failures(4, insert))
					apps, probes = append(apps, a), append(probes, a.writer())
					awaitPass(t, probes[len(probes)-1])
				}
				for _, a := range apps {
					stops = append(stops, a.work(6, "SELECT pg_sleep(0.15)", 0))
				}
				stays(t, 2*maxWait, probes...)
				newcomer := fails(t, open(t, url, 1).writer(), "no more connections")
				assert.Equal(t, "too many connections", health.ReasonOf(newcomer))
				for _, stop := range stops {
					worked, failed := stop()
					assert.True(t, worked > 0 && failed == 0)
				}

				pg.Exec("ALTER SYSTEM SET default_transaction_read_only = on")
				pg.Exec("SELECT pg_reload_conf()")
				lab.Await(t, "it fails", func() bool { err := check(probes[0]); return err != nil && !health.IsDegraded(err) })
			})
		})
	}
}
