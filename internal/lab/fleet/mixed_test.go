package fleet

import (
	"bytes"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/witness"
)

// lastRelease has version 1 of the reply.
const lastRelease = "557274e"

// buildReleased returns a program in testdata, built on that release's library.
func buildReleased(t *testing.T, name string) string {
	archive := exec.Command(lab.Need(t, "git", "apt-get install git"), "archive", lastRelease)
	archive.Dir = "../../.."
	source, err := archive.Output()
	if err != nil {
		lab.Missing(t, "commit "+lastRelease, "clone the repository with its history")
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "released"), os.DirFS("testdata/"+name)))
	for _, cmd := range []*exec.Cmd{exec.Command("tar", "-x"), exec.Command("go", "build", "-o", "replica", "./released")} {
		cmd.Dir, cmd.Stdin, cmd.Env = dir, bytes.NewReader(source), append(os.Environ(), "GOWORK=off")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return filepath.Join(dir, "replica")
}

// serveFleet runs today's counterpart of testdata/released, which has a second dependency.
func serveFleet(t *testing.T, addr string, peers []string) (db *health.Gate) {
	etcd, db := new(health.Gate), new(health.Gate)
	etcd.Open()
	db.Open()
	reg := healthtest.NewWith(t, health.Config{ShowErrors: func(*http.Request) bool { return true }})
	fleet, err := witness.NewFleet(reg, witness.Config{Name: "app", Peers: witness.Static(peers...), SettleAfter: time.Hour})
	require.NoError(t, err)
	require.NoError(t, reg.Register(
		health.Check{Name: "etcd", Checker: fleet.Guard("etcd", etcd), Interval: 100 * time.Millisecond},
		health.Check{Name: "db", Checker: fleet.Guard("db", db), Interval: 100 * time.Millisecond}))
	mux := http.NewServeMux()
	reg.Mount(mux)
	mux.Handle("/witness", fleet)
	mux.HandleFunc("/cut", func(http.ResponseWriter, *http.Request) { etcd.Shut(nil) })
	mux.HandleFunc("/heal", func(http.ResponseWriter, *http.Request) { etcd.Open() })
	l, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() { _ = server.Close() })
	return db
}

func TestAFleetMayMixReleases(t *testing.T) {
	t.Parallel()
	released := buildReleased(t, "released")
	addrs := []string{lab.Addr(t), lab.Addr(t), lab.Addr(t), lab.Addr(t)} // two old, and two new
	var peers []string
	for _, addr := range addrs {
		peers = append(peers, "http://"+addr+"/witness")
	}
	for _, addr := range addrs[:2] {
		lab.Run(t, exec.Command(released, append([]string{addr}, peers...)...))
	}
	db := serveFleet(t, addrs[2], peers)
	serveFleet(t, addrs[3], peers)
	tell := func(what string, replicas ...int) {
		for _, i := range replicas {
			lab.Await(t, "it is told to "+what, lab.Answers("http://"+addrs[i]+"/"+what, 200))
		}
	}
	says := func(status int, text string, replicas ...int) {
		t.Helper()
		for _, i := range replicas {
			lab.Await(t, addrs[i]+" says "+text, func() bool {
				got, body := lab.Get("http://" + addrs[i] + "/readyz?verbose")
				return got == status && strings.Contains(body, text)
			})
		}
	}
	says(200, "check passed", 0, 1, 2, 3)

	for _, i := range []int{0, 2} {
		tell("cut", i)
		says(503, "cut off: 3 of 3 peers pass", i)
		tell("heal", i)
		says(200, "check passed", i)
	}
	tell("cut", 0, 1, 2, 3)
	says(200, "shared outage: 0 of 3 peers pass", 0, 1, 2, 3)
	tell("heal", 0, 1, 2, 3)

	db.Shut(nil)
	says(503, "db failed: cut off: 1 of 1 peers pass", 2)
	tell("cut", 0)
	says(503, "cut off: 2 of 3 peers pass", 0)
}
