//go:build !linux && !darwin

package usertemplate

import "time"

var processStart = time.Now()

// threadCPU counts elapsed time, on systems where a thread's clock is not at hand.
func threadCPU() time.Duration { return time.Since(processStart) }
