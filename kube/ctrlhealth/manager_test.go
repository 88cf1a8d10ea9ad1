package ctrlhealth_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/health/health"
	"github.com/health/health/kube/ctrlhealth"
)

var nowhere = &rest.Config{Host: "127.0.0.1:0"}

func TestMistakesAreRefusedAndRegisterNothing(t *testing.T) {
	reg := health.New(health.Config{})
	_, err := ctrlhealth.NewManager(nil, nowhere, manager.Options{}, ctrlhealth.Config{})
	assert.ErrorContains(t, err, "needs a registry")
	_, err = ctrlhealth.NewManager(reg, nowhere, manager.Options{}, ctrlhealth.Config{MaxLag: -1})
	assert.ErrorContains(t, err, "MaxLag is negative")
	_, err = ctrlhealth.NewManager(reg, nil, manager.Options{}, ctrlhealth.Config{})
	assert.ErrorContains(t, err, "must specify Config")
	_, err = ctrlhealth.NewManager(reg, nowhere, manager.Options{LeaderElection: true}, ctrlhealth.Config{})
	assert.ErrorContains(t, err, "LeaderElectionID")
	assert.Empty(t, reg.Report(health.Readiness|health.Liveness).Checks)
}

func TestATakenPortEndsTheManager(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	reg := health.New(health.Config{})
	defer reg.Close()
	mgr, err := ctrlhealth.NewManager(reg, nowhere, manager.Options{HealthProbeBindAddress: taken.Addr().String()}, ctrlhealth.Config{})
	require.NoError(t, err)

	assert.ErrorContains(t, mgr.Start(t.Context()), "cannot serve the probes at HealthProbeBindAddress")
	assert.False(t, reg.IsLive())
	assert.ErrorContains(t, mgr.Start(t.Context()), "started already")
}
