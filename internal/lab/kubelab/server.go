// Package kubelab runs a real kube-apiserver on loopback, for tests to break.
// There is no kubelet and no controller: what a test writes stays as written.
//
// A server takes seconds to start, so the subtests of one test should share it,
// each in a [Server.Namespace] of its own, and with a [Server.Proxied] path if it
// stages a fault. No client from here reads a kubeconfig or the environment.
//
// It is a module of its own so that client-go stays out of the rest of the lab.
package kubelab

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/health/health/internal/lab"
)

const howToGet = "source .ci/tools"

// A Server is a kube-apiserver with RBAC, and an etcd. Freeze, Thaw, Kill and
// Restart affect all who share it, and must not be called concurrently.
type Server struct {
	// Client is an administrator's.
	Client kubernetes.Interface

	owner       testing.TB
	addr, token string
	certificate []byte
	command     []string
	process     *lab.Process
}

// Start returns a server that is ready, and lasts as long as the test.
func Start(t testing.TB) *Server {
	t.Helper()
	program := lab.Need(t, "kube-apiserver", howToGet)
	s := &Server{owner: t, addr: lab.Addr(t), token: rand.Text()}
	host, port, err := net.SplitHostPort(s.addr)
	require.NoError(t, err)

	dir := t.TempDir()
	file := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, content, 0o600))
		return path
	}
	certificate, tlsKey, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	require.NoError(t, err)
	s.certificate = certificate
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	accountKey := file("accounts.key", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))

	s.command = []string{
		program, "--etcd-servers=http://" + lab.Etcd(t, "3.7.4"),
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--cert-dir=" + dir, "--tls-cert-file=" + file("tls.crt", certificate), "--tls-private-key-file=" + file("tls.key", tlsKey),
		"--service-account-key-file=" + accountKey, "--service-account-signing-key-file=" + accountKey,
		"--service-account-issuer=https://" + s.addr, "--authorization-mode=RBAC",
		"--token-auth-file=" + file("tokens.csv", []byte(s.token+",admin,admin,system:masters\n")),
	}
	s.Client = Client(t, s.Admin())
	s.Restart(t)
	return s
}

// Admin returns a new config for a user who may do anything.
func (s *Server) Admin() *rest.Config { return s.config(s.token) }

func (s *Server) config(token string) *rest.Config {
	return &rest.Config{
		Host:            "https://" + s.addr,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.certificate},
		QPS:             -1,
		// This ignores HTTPS_PROXY. It also keeps client-go from sharing
		// connections among clients, so that a fault hits only the one meant.
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
	}
}

// Proxied returns a copy of cfg that leads through a new proxy.
func (s *Server) Proxied(t testing.TB, cfg *rest.Config) (*rest.Config, *lab.Proxy) {
	t.Helper()
	proxy := lab.LinkFor(t, s.addr)[0]
	cfg = rest.CopyConfig(cfg)
	cfg.Host = "https://" + proxy.Addr()
	return cfg, proxy
}

// Kill ends the server as a crash would. Its etcd runs on.
func (s *Server) Kill(t testing.TB) {
	t.Helper()
	require.NoError(t, s.process.Kill())
	var exit *exec.ExitError
	require.ErrorAs(t, s.process.Wait(), &exit)
}

// ReplaceEtcd gives a killed server a new, empty etcd.
func (s *Server) ReplaceEtcd(t testing.TB) {
	t.Helper()
	s.command[1] = "--etcd-servers=http://" + lab.Etcd(s.owner, "3.7.4")
}

// Restart starts a killed server, and waits until it is ready. It has the same
// address, data and users, and lasts as long as the test that called Start.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.process = lab.Run(s.owner, exec.Command(s.command[0], s.command[1:]...))
	lab.Await(t, "kube-apiserver is ready", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		return s.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil
	})
}

// Client returns a client for cfg.
func Client(t testing.TB, cfg *rest.Config) kubernetes.Interface {
	t.Helper()
	client, err := kubernetes.NewForConfig(cfg)
	require.NoError(t, err)
	return client
}
