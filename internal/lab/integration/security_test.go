package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
)

// enableAuth creates the user "app", who may read and write under /app/ only.
// It returns clients for root and for app.
func enableAuth(t *testing.T, endpoints []string) (root, app *clientv3.Client) {
	ctx, admin := t.Context(), lab.Dial(t, endpoints...)
	for _, name := range []string{"root", "app"} {
		done(t)(admin.UserAdd(ctx, name, "secret"))
		done(t)(admin.RoleAdd(ctx, name))
		done(t)(admin.UserGrantRole(ctx, name, name))
	}
	done(t)(admin.RoleGrantPermission(ctx, "app", "/app/", "/app0", clientv3.PermissionType(clientv3.PermReadWrite)))
	done(t)(admin.AuthEnable(ctx))
	login := func(name string) *clientv3.Client {
		return lab.Connect(t, clientv3.Config{Endpoints: endpoints, Username: name, Password: "secret", DialTimeout: lab.Patience})
	}
	return login("root"), login("app")
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{})
	root, app := enableAuth(t, cluster.Endpoints())
	etcd := kvstore.New(app, kvstore.Config{})

	_, err := app.Get(t.Context(), "health")
	require.ErrorIs(t, err, rpctypes.ErrPermissionDenied)
	assert.NoError(t, attempt(etcd), "permission denied passes")
	assert.ErrorIs(t, attempt(kvstore.New(lab.Dial(t, cluster.Endpoints()...), kvstore.Config{})), kvstore.ErrCredentials)

	done(t)(root.UserChangePassword(t.Context(), "app", "secret"))
	assert.NoError(t, attempt(etcd), "a revoked token is renewed")
	done(t)(root.UserChangePassword(t.Context(), "app", "another"))
	assert.ErrorIs(t, attempt(etcd), kvstore.ErrCredentials)
}

func TestPermissionDeniedDoesNotHideALostQuorum(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{Members: 3})
	_, app := enableAuth(t, cluster.Endpoints())
	etcd := kvstore.New(app, kvstore.Config{})
	awaitResult(t, etcd, nil)
	cluster.Stop(0, 1)
	assert.Error(t, attempt(etcd))
	awaitResult(t, etcd, kvstore.ErrNoQuorum)
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	info := selfSigned(t)
	endpoint := "https://" + lab.ClusterFor(t, lab.Options{ClientTLS: &info}).Endpoints()[0]
	trusted, err := info.ClientConfig()
	require.NoError(t, err)
	stranger, err := selfSigned(t).ClientConfig()
	require.NoError(t, err)
	with := func(cfg *tls.Config) *kvstore.Checker {
		return kvstore.New(lab.Connect(t, clientv3.Config{Endpoints: []string{endpoint}, TLS: cfg}), kvstore.Config{})
	}
	awaitResult(t, with(trusted), nil)
	awaitResult(t, with(&tls.Config{RootCAs: trusted.RootCAs}), kvstore.ErrCredentials)
	awaitResult(t, with(stranger), kvstore.ErrCredentials)
}

// selfSigned makes one certificate that serves as authority, server and client.
func selfSigned(t *testing.T) transport.TLSInfo {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	template.Subject.CommonName = "lab"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	certFile := write("CERTIFICATE", cert)
	return transport.TLSInfo{CertFile: certFile, KeyFile: write("PRIVATE KEY", keyDER), TrustedCAFile: certFile, ClientCertAuth: true}
}
