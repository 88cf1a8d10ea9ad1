package kubelab

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/health/health/internal/lab"
)

// Shell returns a function that makes shell commands, whose kubectl knows only
// this server, as an administrator in the namespace.
func (s *Server) Shell(t testing.TB, namespace string) func(line string) *exec.Cmd {
	t.Helper()
	kubectl, home := lab.Need(t, "kubectl", howToGet), t.TempDir()
	config := filepath.Join(home, "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"lab": {Server: "https://" + s.addr, CertificateAuthorityData: s.certificate}},
		AuthInfos:      map[string]*api.AuthInfo{"lab": {Token: s.token}},
		Contexts:       map[string]*api.Context{"lab": {Cluster: "lab", AuthInfo: "lab", Namespace: namespace}},
		CurrentContext: "lab",
	}, config))
	return func(line string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", line)
		cmd.Env = []string{"PATH=" + filepath.Dir(kubectl), "HOME=" + home, "KUBECONFIG=" + config}
		return cmd
	}
}
