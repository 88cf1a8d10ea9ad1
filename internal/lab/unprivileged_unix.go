//go:build unix

package lab

import (
	"os"
	"os/exec"
	"syscall"
)

const nobody = 65534

// unprivileged makes cmd run as an ordinary user who owns cmd.Dir.
func unprivileged(cmd *exec.Cmd) error {
	if os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return os.Chown(cmd.Dir, nobody, nobody)
}
