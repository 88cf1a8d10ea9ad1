package databases

import (
	"database/sql"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/sqlprobe"
)

func openMySQL(t *testing.T, login, addr, database string) app {
	cfg, err := mysql.ParseDSN(login + "@tcp(" + addr + ")/" + database)
	require.NoError(t, err)
	cfg.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(cfg)
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() })
	return app{t, db}
}

// prepare makes the user "app" and its table, and returns a way to be the administrator.
func prepare(t *testing.T, addr string) (exec func(string)) {
	admin := openMySQL(t, "root", addr, "").db
	exec = func(statement string) {
		t.Helper()
		_, err := admin.Exec(statement)
		require.NoError(t, err)
	}
	exec("CREATE USER app IDENTIFIED BY 's3cret'")
	exec("CREATE DATABASE app")
	exec("CREATE TABLE app.orders (id int)")
	exec("GRANT INSERT ON app.* TO app")
	return exec
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	addr := lab.MariaDB(t)
	testAPortProbeIsRefusedALogin(t, openMySQL(t, "root", addr, "").db, addr,
		"SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'ACCESS_DENIED_ERRORS'")
	testMySQLOrMariaDB(t, addr, prepare(t, addr), "read_only", "tx_read_only")
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	addr := lab.MySQL(t)
	testAPortProbeIsRefusedALogin(t, openMySQL(t, "root", addr, "").db, addr,
		"SELECT sum_error_raised FROM performance_schema.events_errors_summary_global_by_error WHERE error_number = 1045")
	exec := prepare(t, addr)

	// One replica has a wrong password, and must not get the fleet's account locked.
	exec("ALTER USER app FAILED_LOGIN_ATTEMPTS 3 PASSWORD_LOCK_TIME 1")
	reg := healthtest.New(t, health.Check{Name: "db", Checker: openMySQL(t, "app:wrong", addr, "app").probe("", 0), Timeout: lab.Patience})
	lab.Hold(t, 3*time.Second, "it has tried once", func() bool {
		res, _ := reg.Result("db")
		return res.Attempts == 1 && res.Reason == "credentials refused"
	})
	reg.Close()
	require.NoError(t, check(openMySQL(t, "app:s3cret", addr, "app").probe("", 0)))

	testMySQLOrMariaDB(t, addr, exec, "super_read_only", "read_only", "transaction_read_only")
}

func testMySQLOrMariaDB(t *testing.T, addr string, exec func(string), readOnly ...string) {
	proxy := proxyTo(t, addr)
	a := openMySQL(t, "app:s3cret", proxy.Addr(), "app")
	conform(t, a.probe(sqlprobe.MySQLWritable, maxWait), proxy)

	writer := a.probe(sqlprobe.MySQLWritable, 0)
	for _, variable := range readOnly {
		exec("SET GLOBAL " + variable + " = ON")
		_ = fails(t, writer, "does not accept writes")
		assert.GreaterOrEqual(t, a.failures(4, insert), 2, variable) // one that is for transactions spares the open sessions
		require.NoError(t, check(a.probe("", 0)))
		exec("SET GLOBAL " + variable + " = OFF, GLOBAL read_only = OFF")
		awaitPass(t, writer)
		assert.Zero(t, a.failures(2, insert), variable)
	}

	// The administrator's connection belongs to real time, so it is used from there.
	statements, done := make(chan string), make(chan struct{})
	defer close(statements)
	go func() {
		for statement := range statements {
			exec(statement)
			done <- struct{}{}
		}
	}()
	setPassword := func(password string) {
		statements <- "ALTER USER app IDENTIFIED BY '" + password + "'"
		<-done
	}
	open := func(t *testing.T) app {
		a := openMySQL(t, "app:s3cret", addr, "app")
		a.db.SetMaxOpenConns(3)
		a.db.SetMaxIdleConns(3)
		return a
	}
	testAChangedPassword(t, open, func() { setPassword("second") }, func() { setPassword("s3cret") })

	exec("ALTER USER app ACCOUNT LOCK")
	stays(t, time.Second, writer)
	assert.True(t, a.gets(insert))
	a.db.SetMaxIdleConns(0)
	assert.NotContains(t, fails(t, writer, "database refused the credentials").Error(), "s3cret")

	proxy.Refuse()
	_ = fails(t, writer, "database is unreachable")
}

func TestAGaleraNodeOutsideItsCluster(t *testing.T) {
	t.Parallel()
	addr := lab.Galera(t)
	exec := prepare(t, addr)
	a := openMySQL(t, "app:s3cret", addr, "app")
	writer := a.probe(sqlprobe.MySQLWritable, 0)
	require.NoError(t, check(writer))
	require.Zero(t, a.failures(1, insert))

	exec("SET GLOBAL wsrep_cluster_address = ''")
	lab.Await(t, "writes fail", func() bool { return !a.gets(insert) })
	_ = fails(t, writer, "")
}
