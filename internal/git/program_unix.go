//go:build unix

package git

import (
	"os/exec"
	"syscall"
)

// detach takes the terminal from a program and its children, so that none can
// prompt, and has them all end when the program's context does.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
