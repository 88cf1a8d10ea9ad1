//go:build unix

package kubelab

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Freeze stops the server's process. Its port still accepts connections.
func (s *Server) Freeze(t testing.TB) {
	t.Helper()
	require.NoError(t, s.process.Signal(syscall.SIGSTOP))
	// On a busy machine, its threads go on serving for a moment after the signal.
	_, err := syscall.Wait4(s.process.Pid, nil, syscall.WUNTRACED, nil)
	require.NoError(t, err)
}

// Thaw undoes Freeze.
func (s *Server) Thaw(t testing.TB) {
	t.Helper()
	require.NoError(t, s.process.Signal(syscall.SIGCONT))
}
