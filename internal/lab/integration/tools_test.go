package integration

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/health/health"
	"github.com/health/health/grpchealth"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
)

func TestAlertRules(t *testing.T) {
	t.Parallel()
	promtool := lab.Need(t, "promtool", "apt-get install prometheus")
	out, err := exec.Command(promtool, "test", "rules", "../../../promhealth/testdata/alerts_test.yml", "../../../otelhealth/testdata/alerts_test.yml").CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestWithGRPCHealthProbe(t *testing.T) {
	t.Parallel()
	probe := lab.Need(t, "grpc-health-probe", "go install github.com/grpc-ecosystem/grpc-health-probe@v0.4.63")
	reg := healthtest.New(t)
	service, err := grpchealth.NewServer(reg, grpchealth.ServerConfig{})
	require.NoError(t, err)
	server := grpc.NewServer()
	defer server.Stop()
	healthpb.RegisterHealthServer(server, service)
	l, err := lab.Listen()
	require.NoError(t, err)
	go func() { _ = server.Serve(l) }()

	exits := func() (codes []int) {
		for _, name := range []string{"", "readiness", "liveness", "startup", "typo"} {
			cmd := exec.Command(probe, "-addr", l.Addr().String(), "-service", name, "-connect-timeout", "1m", "-rpc-timeout", "1m")
			_ = cmd.Run()
			codes = append(codes, cmd.ProcessState.ExitCode())
		}
		return codes
	}
	const rpcFailed, notServing = 3, 4
	assert.Equal(t, []int{0, 0, 0, 0, rpcFailed}, exits())
	require.NoError(t, reg.Register(health.Check{Name: "loop", Checker: new(health.Gate), Probes: health.Liveness}))
	assert.Equal(t, []int{notServing, notServing, notServing, 0, rpcFailed}, exits())
	reg.Drain()
	assert.Equal(t, []int{notServing, notServing, 0, 0, rpcFailed}, exits())
}
