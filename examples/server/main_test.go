//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"gopkg.in/yaml.v3"

	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/service"
)

// The test binary doubles as the program.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_SERVER") != "" {
		if os.Getenv("DRAIN_QUICKLY") != "" {
			config.Drain = drain.Config{Delay: 100 * time.Millisecond, Quiet: 100 * time.Millisecond, Timeout: time.Second}
		}
		main()
		return
	}
	os.Exit(m.Run())
}

func program(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), "BE_THE_SERVER=1", "ERROR_TOKEN=secret\n", "HEALTH_ETCD_GRACE=0", "HEALTH_ETCD_INTERVAL=100ms")
	return cmd
}

func exitCode(args ...string) int {
	cmd := program(args...)
	_ = cmd.Run()
	return cmd.ProcessState.ExitCode()
}

func TestServesAndDrainsOnSIGTERM(t *testing.T) {
	t.Parallel()
	httpAddr, grpcAddr := lab.Addr(t), lab.Addr(t)
	url := "http://" + httpAddr
	server := lab.Run(t, program("-http", httpAddr, "-grpc", grpcAddr))
	lab.Await(t, "-healthcheck passes", func() bool { return exitCode("-healthcheck", "-http", strings.TrimPrefix(httpAddr, "127.0.0.1")) == 0 })
	_, metrics := lab.Get(url + "/metrics")
	assert.Contains(t, metrics, `health_probe_passing{probe="readiness"} 1`)

	conn, err := grpc.NewClient(grpcAddr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	stream, err := healthpb.NewHealthClient(conn).Watch(t.Context(), new(healthpb.HealthCheckRequest))
	require.NoError(t, err)
	next := func() string { resp, _ := stream.Recv(); return resp.GetStatus().String() }
	assert.Equal(t, "SERVING", next())

	silentConnection(t, grpcAddr)
	require.NoError(t, server.Signal(syscall.SIGTERM))
	assert.Equal(t, "NOT_SERVING", next())
	for path, want := range map[string]int{"/": 200, "/readyz": 503, "/livez": 200} {
		got, _ := lab.Get(url + path)
		assert.Equal(t, want, got, path)
	}
	assert.Equal(t, 1, exitCode("-healthcheck", "-http", httpAddr))
	assert.NoError(t, server.Wait(), "exit status 0, though a stream and a silent connection were open")

	for _, args := range [][]string{{"-http", httpAddr}, {"-http", "nonsense"}, {"-typo"}, {"stray"}} {
		assert.Equal(t, 1, exitCode(append([]string{"-healthcheck"}, args...)...), args)
	}
}

// silentConnection returns once the gRPC server has begun its handshake.
func silentConnection(t *testing.T, addr string) {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = conn.Read(make([]byte, 1))
	require.NoError(t, err)
}

func TestASilentConnectionDoesNotOutlastTheTimeout(t *testing.T) {
	t.Parallel()
	httpAddr, grpcAddr := lab.Addr(t), lab.Addr(t)
	cmd := program("-http", httpAddr, "-grpc", grpcAddr)
	cmd.Env = append(cmd.Env, "DRAIN_QUICKLY=1")
	server := lab.Run(t, cmd)
	lab.Await(t, "ready", lab.Answers("http://"+httpAddr+"/readyz", 200))
	silentConnection(t, grpcAddr)
	require.NoError(t, server.Signal(syscall.SIGTERM))
	assert.EqualError(t, server.Wait(), "exit status 1")
}

func TestFollowsEtcdAndShowsWhyOnlyWithTheToken(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{})
	addr := lab.Addr(t)
	readyz := "http://" + addr + "/readyz"
	lab.Run(t, program("-http", addr, "-grpc", lab.Addr(t), "-etcd", cluster.Endpoints()[0]))
	lab.Await(t, "ready", lab.Answers(readyz, 200))
	cluster.Stop(0)
	lab.Await(t, "unready", lab.Answers(readyz, 503))

	for token, want := range map[string]string{"": "failed: (unreachable|timed out)\n", "wrong": "failed: (unreachable|timed out)\n", "secret": "failed: etcd"} {
		req, err := http.NewRequest(http.MethodGet, readyz, nil)
		require.NoError(t, err)
		req.Header.Set("Authorization", "Bearer "+token)
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		body, _ := io.ReadAll(resp.Body)
		require.NoError(t, resp.Body.Close())
		assert.Regexp(t, want, string(body))
	}
}

func TestWithPeersOnlyAFaultOfOnesOwnCounts(t *testing.T) {
	t.Parallel()
	cluster, addrs := lab.ClusterFor(t, lab.Options{}), []string{lab.Addr(t), lab.Addr(t)}
	var links []lab.Link
	for i, addr := range addrs {
		links = append(links, lab.LinkFor(t, cluster.Endpoints()...))
		cmd := program("-http", lab.Addr(t), "-grpc", lab.Addr(t), "-etcd", links[i].Addrs()[0])
		cmd.Env = append(cmd.Env, "HEALTH_PROBE_ADDR="+addr, "HEALTH_PEERS="+addrs[1-i], "HEALTH_PEER_TOKEN=shared\n")
		lab.Run(t, cmd)
	}
	answer := func(path string, a, b int) func() bool {
		return func() bool {
			return lab.Answers("http://"+addrs[0]+path, a)() && lab.Answers("http://"+addrs[1]+path, b)()
		}
	}
	lab.Await(t, "both are ready", answer("/readyz", 200, 200))
	links[0].Refuse()
	lab.Await(t, "the one that is cut off leaves", answer("/readyz", 503, 200))
	links[1].Refuse()
	lab.Await(t, "both stay", answer("/readyz", 200, 200))
}

func TestTheRunbook(t *testing.T) {
	t.Parallel()
	cluster, addr, fleet, pod := lab.ClusterFor(t, lab.Options{}), lab.Addr(t), t.TempDir(), t.TempDir()
	url := "http://" + addr
	server := func(addr string) *exec.Cmd {
		cmd := program("-http", lab.Addr(t), "-grpc", lab.Addr(t), "-etcd", cluster.Endpoints()[0])
		cmd.Env = append(cmd.Env, "HEALTH_PROBE_ADDR="+addr, "HEALTH_DIRS="+fleet+", "+pod)
		return cmd
	}
	lab.Run(t, server(addr))
	healthcheck := func() string {
		cmd := program("-healthcheck")
		cmd.Env = append(cmd.Env, "HEALTH_PROBE_ADDR="+addr)
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	lab.Await(t, "ready", lab.Answers(url+"/readyz", 200))
	cluster.Stop(0)
	lab.Await(t, "unready", lab.Answers(url+"/readyz", 503))
	assert.Contains(t, healthcheck(), "\n[-]etcd failed: etcd")

	require.NoError(t, os.WriteFile(fleet+"/HEALTH_ETCD_MODE", []byte("observe\n"), 0o600))
	lab.Await(t, "it is only observed", lab.Answers(url+"/readyz", 200))
	require.NoError(t, cluster.Start(0))
	lab.Await(t, "the outage is history", func() bool {
		_, body := lab.Get(url + "/readyz/etcd?history")
		return strings.Contains(body, "pass -> fail") && strings.HasPrefix(body, "[+]etcd ok")
	})

	require.NoError(t, os.WriteFile(pod+"/HEALTH_MAINTENANCE", []byte("true"), 0o600))
	lab.Await(t, "it is out", lab.Answers(url+"/readyz", 503))
	assert.Contains(t, healthcheck(), "\n[-]life cycle failed: registry in maintenance\n")
	require.NoError(t, os.WriteFile(pod+"/HEALTH_MAINTENANCE", nil, 0o600))
	lab.Await(t, "it is back", lab.Answers(url+"/readyz", 200))

	require.NoError(t, os.WriteFile(fleet+"/HEALTH_ETCD_MODE", []byte("obsrve"), 0o600))
	crash, err := server(lab.Addr(t)).CombinedOutput()
	require.Error(t, err)
	assert.Regexp(t, " health .*cannot be applied.*obsrve", string(crash), "both of the runbook's searches find it")
}

func TestTheManifestAgreesWithTheCode(t *testing.T) {
	type probe struct {
		Period   int                   `yaml:"periodSeconds"`
		Timeout  int                   `yaml:"timeoutSeconds"`
		Failures int                   `yaml:"failureThreshold"`
		Get      struct{ Path string } `yaml:"httpGet"`
	}
	type pod struct {
		Termination int `yaml:"terminationGracePeriodSeconds"`
		Containers  []struct {
			Readiness probe `yaml:"readinessProbe"`
			Liveness  probe `yaml:"livenessProbe"`
			Startup   probe `yaml:"startupProbe"`
			Security  struct {
				Capabilities struct{ Drop []string }
				Seccomp      struct{ Type string } `yaml:"seccompProfile"`
			} `yaml:"securityContext"`
		}
	}
	var deployment struct {
		Spec struct{ Template struct{ Spec pod } }
	}
	text, err := os.ReadFile("deploy.yaml")
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, &deployment))
	spec := deployment.Spec.Template.Spec
	c := spec.Containers[0]

	assert.Equal(t, "/readyz /livez /startupz", c.Readiness.Get.Path+" "+c.Liveness.Get.Path+" "+c.Startup.Get.Path)
	notice := time.Duration(c.Readiness.Failures*c.Readiness.Period+c.Readiness.Timeout) * time.Second
	assert.Equal(t, []string{"ALL"}, c.Security.Capabilities.Drop, "a restricted namespace demands it")
	assert.Equal(t, "RuntimeDefault", c.Security.Seccomp.Type, "likewise")

	synctest.Test(t, func(t *testing.T) {
		var etcd healthtest.Fake
		r := healthtest.Fleet(t, 1, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
			svc := service.New(cfg)
			svc.Needs("etcd", &etcd)
			svc.Loop("slow", func(context.Context) error { <-t.Context().Done(); return nil })
			return svc, nil
		})[0]
		res, _ := r.Registry().Result("etcd")
		assert.Contains(t, string(text), fmt.Sprintf("traffic stops %v to %v into an outage", res.Grace, 5*time.Second+res.Grace+2*3*time.Second+notice))
		began := time.Now()
		require.Error(t, r.Stop())
		assert.Less(t, time.Since(began), time.Duration(spec.Termination)*time.Second, "even the longest drain")
	})
}
