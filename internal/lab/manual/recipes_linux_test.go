package manual

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
)

func writable(dir string) health.CheckerFunc {
	return func(context.Context) error {
		file, err := os.CreateTemp(dir, ".health")
		if err == nil {
			_, err = file.Write(make([]byte, 64<<10))
			err = errors.Join(err, file.Sync(), file.Close(), os.Remove(file.Name()))
		}
		return health.WithReason(err, "cannot write")
	}
}

func unexpired(current func() *x509.Certificate) health.CheckerFunc {
	return func(context.Context) error {
		end := current().NotAfter
		err := fmt.Errorf("the certificate is valid until %v", end)
		switch left := time.Until(end); {
		case left < 0:
			return health.WithReason(err, "certificate has expired")
		case left < 7*24*time.Hour:
			return health.Degraded(health.WithReason(err, "certificate expires soon"))
		}
		return nil
	}
}

func TestAFullDisk(t *testing.T) {
	copied(t, "recipes_linux_test.go", block(t, "recipes.md", "func writable"))
	dir := t.TempDir()
	if syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256k") != nil {
		lab.Missing(t, "the right to mount a small disk", "run as root")
	}
	defer func() { assert.NoError(t, syscall.Unmount(dir, 0)) }()
	big := filepath.Join(dir, "big")
	healthtest.Conform(t, healthtest.Subject{
		Checker: writable(dir),
		Break:   func() { require.ErrorIs(t, os.WriteFile(big, make([]byte, 1<<20), 0o600), syscall.ENOSPC) },
		Heal:    func() { require.NoError(t, os.Remove(big)) },
	})
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestACertificateThatExpires(t *testing.T) {
	copied(t, "recipes_linux_test.go", block(t, "recipes.md", "func unexpired"))
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	handshake := func(at time.Time) error {
		roots := x509.NewCertPool()
		roots.AddCert(server.Certificate())
		conn, err := tls.Dial("tcp", server.Listener.Addr().String(), &tls.Config{RootCAs: roots, Time: func() time.Time { return at }})
		if err == nil {
			err = conn.Close()
		}
		return err
	}
	for left, want := range map[time.Duration]health.Status{8 * 24 * time.Hour: health.Pass, time.Hour: health.Warn, -time.Second: health.Fail} {
		at := server.Certificate().NotAfter.Add(-left)
		assert.Equal(t, want == health.Fail, handshake(at) != nil)
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(at))
			res, _ := healthtest.New(t, health.Check{Name: "tls", Checker: unexpired(server.Certificate)}).Result("tls")
			assert.Equal(t, want, res.Status)
		})
	}
}
