package databases

import (
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/sqlprobe"
)

func TestMariaDB(t *testing.T) {
	t.Parallel()
	testMySQLOrMariaDB(t, lab.MariaDB(t), "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'ACCESS_DENIED_ERRORS'")
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	testMySQLOrMariaDB(t, lab.MySQL(t), "SELECT sum_error_raised FROM performance_schema.events_errors_summary_global_by_error WHERE error_number = 1045")
}

func testMySQLOrMariaDB(t *testing.T, addr, countRefusals string) {
	connect := func(user, addr string) driver.Connector {
		cfg, err := mysql.ParseDSN(user + "@tcp(" + addr + ")/")
		require.NoError(t, err)
		cfg.Logger = &mysql.NopLogger{}
		connector, err := mysql.NewConnector(cfg)
		require.NoError(t, err)
		return connector
	}
	admin := sql.OpenDB(connect("root", addr))
	defer admin.Close()
	testAPortProbeIsRefusedALogin(t, admin, addr, countRefusals)
	exec := func(statement string) {
		_, err := admin.Exec(statement)
		require.NoError(t, err)
	}
	exec("CREATE USER app IDENTIFIED BY 's3cret'")
	proxy := proxyTo(t, addr)
	connector := connect("app:s3cret", proxy.Addr())
	writer := newProbe(t, connector, sqlprobe.Config{Query: sqlprobe.MySQLWritable})
	conform(t, writer, proxy)

	proxy.Sever()
	require.ErrorIs(t, checkWithin(writer, brief), health.ErrTimeout)
	require.NoError(t, check(writer))

	renewing := newProbe(t, connector, alwaysAnew)
	exec("SET GLOBAL read_only = ON")
	_ = fails(t, writer, "does not accept writes")
	require.NoError(t, check(renewing))
	exec("SET GLOBAL read_only = OFF")
	require.NoError(t, check(writer))

	exec("ALTER USER app WITH MAX_USER_CONNECTIONS 1")
	awaitError(t, renewing, "no room")
	warns(t, renewing, "no room for another connection")

	exec("ALTER USER app IDENTIFIED BY 'second' WITH MAX_USER_CONNECTIONS 0")
	assert.NotContains(t, fails(t, renewing, "database refused the credentials").Error(), "s3cret")

	proxy.Refuse()
	_ = fails(t, writer, "database is unreachable")
}
