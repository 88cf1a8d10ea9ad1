package manual

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/inference"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/manual/pb"
)

type modelService struct {
	pb.UnimplementedGRPCInferenceServiceServer
	reg    *health.Registry
	models *inference.Server
}

func (s modelService) ServerLive(context.Context, *pb.ServerLiveRequest) (*pb.ServerLiveResponse, error) {
	return &pb.ServerLiveResponse{Live: s.reg.IsLive()}, nil
}

func (s modelService) ServerReady(context.Context, *pb.ServerReadyRequest) (*pb.ServerReadyResponse, error) {
	return &pb.ServerReadyResponse{Ready: s.reg.IsReady()}, nil
}

func (s modelService) ModelReady(_ context.Context, req *pb.ModelReadyRequest) (*pb.ModelReadyResponse, error) {
	id := inference.Model{Name: req.Name, Version: req.Version}
	return &pb.ModelReadyResponse{Ready: s.models.ModelReady(id)}, nil
}

func TestTheGRPCServiceHereIsTheManuals(t *testing.T) {
	copied(t, "inference_test.go", block(t, "inference.md", "type modelService "))
}

func TestTheGRPCCallsWithTritonClient(t *testing.T) {
	lab.Slow(t)
	python := os.Getenv("TRITON_PYTHON")
	if python == "" || exec.Command(python, "-c", "import tritonclient.grpc").Run() != nil {
		lab.Missing(t, "tritonclient with gRPC", "micromamba create -p DIR -c conda-forge tritonclient grpcio protobuf, and set TRITON_PYTHON=DIR/bin/python")
	}
	reg, iris := healthtest.New(t), inference.Model{Name: "iris", Version: "1"}
	models, err := inference.New(reg, inference.Config{Models: []inference.Model{iris}})
	require.NoError(t, err)
	server := grpc.NewServer()
	defer server.Stop()
	pb.Register(server, modelService{reg: reg, models: models})
	l, err := lab.Listen()
	require.NoError(t, err)
	go func() { _ = server.Serve(l) }()

	ask := func() string {
		out, err := exec.Command(python, "testdata/grpc_client.py", l.Addr().String()).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	assert.Contains(t, ask(), "live=True ready=False iris=False v1=False v2=False other=False")
	require.NoError(t, models.Loaded(iris))
	assert.Contains(t, ask(), "live=True ready=True iris=True v1=True v2=False other=False")
	reg.Drain()
	assert.Contains(t, ask(), "live=True ready=False iris=False v1=False v2=False other=False")
}
