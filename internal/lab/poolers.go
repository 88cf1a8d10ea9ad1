package lab

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// PgBouncer runs a pooler in front of p for the user "app", and returns its address.
// Each setting is name=value.
func (p *Postgres) PgBouncer(t testing.TB, settings ...string) string {
	t.Helper()
	program, addr, dir := Need(t, "pgbouncer", howToGetServers), Addr(t), homeDir(t)
	config := fmt.Sprintf("[databases]\napp = host=127.0.0.1 port=%s\n[pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port=%s\nunix_socket_dir=\n"+
		"auth_type=scram-sha-256\nauth_file=users\nignore_startup_parameters=extra_float_digits\n%s\n", port(p.Addr), port(addr), strings.Join(settings, "\n"))
	write(t, dir, "pgbouncer.ini", config)
	write(t, dir, "users", `"app" "`+PostgresPassword+`"`+"\n")
	cmd := exec.Command(program, "pgbouncer.ini")
	if cmd.Dir = dir; os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--user=nobody")
	}
	Run(t, cmd)
	awaitPort(t, "PgBouncer", addr)
	return addr
}

// Twemproxy runs a proxy in front of r, and returns its address.
func (r *Redis) Twemproxy(t testing.TB) string {
	t.Helper()
	program, addr, dir := Need(t, "nutcracker", howToGetServers), Addr(t), t.TempDir()
	write(t, dir, "config", fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  servers:\n    - %s:1\n", addr, r.Addr))
	Run(t, exec.Command(program, "-c", filepath.Join(dir, "config"), "-o", "/dev/stderr", "-a", "127.0.0.1", "-s", port(Addr(t))))
	awaitPort(t, "twemproxy", addr)
	return addr
}

func write(t testing.TB, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func awaitPort(t testing.TB, program, addr string) {
	t.Helper()
	Await(t, program+" listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}
