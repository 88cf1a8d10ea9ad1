package endpoints_test

import (
	"context"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/kube"
	"github.com/health/health/witness"
)

func follow(ctx context.Context, reg *health.Registry, client kubernetes.Interface, namespace string, set *backends.Set) error {
	pods, err := kube.NewEndpoints(client, kube.EndpointsConfig{Namespace: namespace, Service: "model", Port: "http", Backends: set})
	if err != nil {
		return err
	}
	if err := reg.Register(health.Check{Name: "model-endpoints", Checker: pods, Probes: health.Startup | health.Liveness}); err != nil {
		return err
	}
	return pods.Run(ctx) // until ctx ends
}

func newFleet(reg *health.Registry, replicas *kube.Endpoints, client *http.Client) (*witness.Fleet, error) {
	return witness.NewFleet(reg, witness.Config{Name: "router", Peers: replicas.Peers("http", "/witness"), Client: client})
}

func blocks(t *testing.T, fence string) (all []string) {
	page, err := os.ReadFile("../../../../docs/backends.md")
	require.NoError(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+fence+"\n(.*?)```").FindAllSubmatch(page, -1) {
		all = append(all, string(match[1]))
	}
	require.NotEmpty(t, all)
	return all
}

func TestTheManualShowsTheCodeThatIsTested(t *testing.T) {
	source, err := os.ReadFile("manual_test.go")
	require.NoError(t, err)
	for _, block := range blocks(t, "go kube") {
		require.Contains(t, string(source), "\n\n"+block+"\n")
	}
}

// documentedRules returns all that the manual's Role allows.
func documentedRules(t *testing.T) []rbacv1.PolicyRule {
	var role rbacv1.Role
	require.NoError(t, yaml.UnmarshalStrict([]byte(blocks(t, "yaml")[0]), &role))
	return role.Rules
}
