package check

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
)

// BenchmarkShapes checks repositories that grow in one way each. Ten times the size should cost ten times as much.
func BenchmarkShapes(b *testing.B) {
	labelled := func(i int) string { return fmt.Sprintf("name: p%d, labels: {app: p%[1]d}", i) }
	// A shape returns the files' text for one more app.
	shapes := map[string]func(i int) map[string]string{
		"broken references": func(i int) map[string]string {
			spec := fmt.Sprintf("imageRepositoryRef: {name: gone%d}, policy: {semver: {range: 1.x}}", i)
			return map[string]string{
				"policies.yaml":     object(objects.ImagePolicy, labelled(i), spec),
				"repositories.yaml": object(objects.ImageRepository, labelled(i), "image: host/web, interval: 1m"),
			}
		},
		"dead markers": func(i int) map[string]string {
			return map[string]string{
				"policies.yaml": object(objects.ImagePolicy, labelled(i), webPolicy),
				"apps/all.yaml": marked(fmt.Sprintf("default:p%dx", i)),
			}
		},
		"gates": func(i int) map[string]string {
			spec := fmt.Sprintf("requireDigest: true, policySelector: {matchLabels: {app: p%d}}", i)
			return map[string]string{
				"policies.yaml": object(objects.ImagePolicy, labelled(i), webPolicy),
				"gates.yaml":    object(objects.ImageGate, labelled(i), spec),
			}
		},
		"clusters": func(i int) map[string]string {
			dir := fmt.Sprint("clusters/c", i)
			return map[string]string{
				dir + "/kustomization.yaml": "resources: [policy.yaml]",
				dir + "/policy.yaml":        object(objects.ImagePolicy, labelled(i), webPolicy),
				"apps/all.yaml":             marked(fmt.Sprint("default:p", i)),
			}
		},
	}
	for name, shape := range shapes {
		for _, apps := range []int{250, 2500} {
			b.Run(fmt.Sprint(name, "/", apps), func(b *testing.B) {
				b.Chdir(b.TempDir())
				contents := map[string][]byte{}
				for i := range apps {
					for path, text := range shape(i) {
						contents[path] = append(contents[path], "---\n"+text...)
					}
				}
				for path, content := range contents {
					if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
						b.Fatal(err)
					}
					if err := os.WriteFile(path, content, 0o644); err != nil {
						b.Fatal(err)
					}
				}
				began := cpuTime(b)
				for b.Loop() {
					if report, err := Run(b.Context(), everything); err != nil || report.Counts.Objects < apps {
						b.Fatal(report.Counts, err)
					}
				}
				b.ReportMetric(float64((cpuTime(b)-began).Milliseconds())/float64(b.N), "cpu-ms/op")
			})
		}
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
