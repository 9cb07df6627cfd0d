//go:build !unix

package git

import "os/exec"

// detach leaves it to the program's environment to forbid prompts.
func detach(*exec.Cmd) {}
