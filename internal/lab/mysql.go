package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// MariaDB runs a server, and returns its address once it answers. The user "root"
// has no password. It lasts as long as the test.
func MariaDB(t testing.TB, args ...string) string {
	t.Helper()
	program, err := filepath.EvalSymlinks(Need(t, "mariadbd", howToGetServers))
	if err != nil {
		t.Fatal(err)
	}
	base := filepath.Dir(filepath.Dir(program))
	common := []string{"--no-defaults", "--basedir=" + base, "--datadir=" + t.TempDir(), "--tmpdir=" + t.TempDir(),
		"--skip-name-resolve", "--innodb-log-file-size=4M"}
	outputOf(t, exec.Command(filepath.Join(base, "bin", "mariadb-install-db"),
		append(common, "--auth-root-authentication-method=normal", "--skip-test-db")...))
	return serveSQL(t, program, append(common, args...))
}

// Galera is like [MariaDB], for the only node of a cluster.
func Galera(t testing.TB) string {
	t.Helper()
	library := os.Getenv("GALERA_LIBRARY")
	if library == "" {
		Missing(t, "GALERA_LIBRARY, the path of libgalera_smm.so,", howToGetServers)
	}
	return MariaDB(t, "--wsrep-on", "--wsrep-provider="+library, "--wsrep-cluster-address=gcomm://", "--binlog-format=ROW", "--wsrep-node-address=127.0.0.1",
		"--wsrep-provider-options=gcache.size=4M;gmcast.listen_addr=tcp://"+Addr(t))
}

// MySQL is like [MariaDB].
func MySQL(t testing.TB) string {
	t.Helper()
	program, err := filepath.EvalSymlinks(Need(t, "mysqld", howToGetServers))
	if err != nil {
		t.Fatal(err)
	}
	if filepath.Base(program) != "mysqld" { // MariaDB answers to this name too
		Missing(t, "MySQL", howToGetServers)
	}
	common := []string{"--no-defaults", "--datadir=" + t.TempDir(), "--tmpdir=" + t.TempDir(),
		"--mysqlx=OFF", "--skip-log-bin", "--innodb-redo-log-capacity=8M", "--innodb-doublewrite=OFF"}
	outputOf(t, exec.Command(program, append(common, "--initialize-insecure")...))
	return serveSQL(t, program, common)
}

func serveSQL(t testing.TB, program string, common []string) string {
	t.Helper()
	addr := Addr(t)
	args := slices.Concat(common, []string{"--bind-address=127.0.0.1", "--port=" + port(addr), "--socket=socket"})
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	server := Run(t, exec.Command(program, args...))
	Await(t, program+" answers", func() bool { return strings.Contains(server.Output.String(), "ready for connections") })
	return addr
}
