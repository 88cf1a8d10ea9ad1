//go:build !unix

package lab

import "os/exec"

func unprivileged(*exec.Cmd) error { return nil }
