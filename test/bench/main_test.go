// Package bench measures the real binary from outside, beside Flux's controllers
// if FLUX_BIN names their folder. Run it with "make bench"; docs/performance.md
// has its figures and method. It reads /proc, so it needs Linux.
package bench

import (
	"flag"
	"os"
	"testing"

	"github.com/tagtide/tagtide/test/harness"
)

func TestMain(m *testing.M) {
	flag.Parse()
	if flag.Lookup("test.bench").Value.String() == "" {
		os.Exit(m.Run())
	}
	status := harness.Main(m)
	if err := results.print(os.Stdout); err != nil {
		status = 1
	}
	os.Exit(status)
}

// sized returns n, or a tenth of it under -short.
func sized(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}
