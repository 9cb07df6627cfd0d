//go:build linux || darwin

package usertemplate

import (
	"time"

	"golang.org/x/sys/unix"
)

// threadCPU returns the CPU time that this thread has used. Unlike the time of day,
// it does not run on while a busy machine keeps a template waiting.
func threadCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // fails only for an unknown clock
	return time.Duration(used.Nano())
}
