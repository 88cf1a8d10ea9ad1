package lab

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const howToGetServers = "source .ci/tools"

// Etcd runs one member of a release that .ci/tools installs, and returns its
// address once it answers. It lasts as long as the test.
func Etcd(t testing.TB, version string) string {
	t.Helper()
	addr, peer := Addr(t), "http://"+Addr(t)
	return serve(t, addr, etcdProgram(t, version), "--data-dir", t.TempDir(), "--bcrypt-cost", "4",
		"--heartbeat-interval", "20", "--election-timeout", "200", // a lone member starts sooner
		"--listen-client-urls", "http://"+addr, "--advertise-client-urls", "http://"+addr,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
}

// GRPCProxy is like [Etcd], for that release's proxy in front of target.
func GRPCProxy(t testing.TB, version, target string) string {
	t.Helper()
	addr := Addr(t)
	return serve(t, addr, etcdProgram(t, version), "grpc-proxy", "start", "--data-dir", t.TempDir(),
		"--endpoints", target, "--listen-addr", addr, "--advertise-client-url", addr)
}

// Kine is like [Etcd], for kine on SQLite.
func Kine(t testing.TB, version string) string {
	t.Helper()
	addr := Addr(t)
	return serve(t, addr, Need(t, "kine-"+version, howToGetServers), "--listen-address", addr, "--metrics-bind-address", "0",
		"--endpoint", "sqlite://"+filepath.Join(t.TempDir(), "state.db")+"?_journal=WAL&_busy_timeout=30000")
}

func etcdProgram(t testing.TB, version string) string {
	t.Helper()
	if !strings.HasPrefix(version, "3.4.") {
		return Need(t, "etcd-"+version, howToGetServers)
	}
	// This one comes as a package, under its plain name.
	program := Need(t, "etcd", howToGetServers)
	if out, _ := exec.Command(program, "--version").Output(); !strings.Contains(string(out), version) {
		Missing(t, "etcd "+version, howToGetServers)
	}
	return program
}

func serve(t testing.TB, addr, program string, args ...string) string {
	t.Helper()
	Run(t, exec.Command(program, args...))
	client := Dial(t, addr)
	Await(t, program+" answers", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := client.Get(ctx, "/health")
		return err == nil
	})
	return addr
}
