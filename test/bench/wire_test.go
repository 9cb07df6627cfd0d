package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/test/harness"
)

// BenchmarkDistant counts the round trips of a warm bump, with the registry and Git far away behind TLS.
func BenchmarkDistant(b *testing.B) {
	each(b, doors, func(b *testing.B, c contender) {
		far := &distance{}
		f := startFleet(b, c, shape{images: 10, files: 200, distance: far})
		f.settle(b)
		var trips, delays [bumps]float64
		for i := range bumps {
			began := time.Now()
			took, _ := f.release(b, i, 1)
			trips[i] = float64(far.tripsBetween(began, began.Add(took)))
			delays[i] = milliseconds(took)
			f.settle(b)
		}
		record(b, c, distantTrips, median(trips[:]))
		record(b, c, distantTime, median(delays[:]))
	})
}

// BenchmarkReferences meters warm bumps in a repository with many branches, tags and pull requests.
func BenchmarkReferences(b *testing.B) {
	each(b, doors, func(b *testing.B, c contender) {
		f := startFleet(b, c, shape{images: 10, files: 200, references: sized(20_000)})
		f.settle(b)
		var traffic [bumps]float64
		for i := range bumps {
			_, traffic[i] = f.bump(b, i)
		}
		record(b, c, referencesTraffic, median(traffic[:]))
	})
}

func (r *repository) addReferences(b *testing.B, count int) {
	var packed strings.Builder
	for i := range count {
		name := []string{"heads/topic-%d", "tags/v1.0.%d", "pull/%d/head"}[i%3]
		fmt.Fprintf(&packed, "%s refs/"+name+"\n", r.head, i)
	}
	harness.WriteFiles(b, r.Dir, map[string]string{"packed-refs": packed.String()})
	r.Git(b, "pack-refs") // which sorts them
}

// BenchmarkOutside meters a cold run beside 500 MB of YAML files that do not compress, in three sizes.
// It stores no artifact, which would have to hold those files.
func BenchmarkOutside(b *testing.B) {
	for _, named := range []int{5, 5000, 100_000} {
		b.Run(fmt.Sprint(named), func(b *testing.B) {
			total, count := sized(500_000_000), max(5, sized(named))
			f := newFleet(b, shape{images: 10, files: 200})
			f.git.addNoise(b, count, total/count)
			_, before := f.git.server.Traffic()
			f.runCold(b, "", "apps", "--controllers", "images")
			_, after := f.git.server.Traffic()
			record(b, files, outsideShare(named), 100*float64(after-before)/float64(total))
		})
	}
}

func (r *repository) addNoise(b *testing.B, count, size int) {
	script, err := os.CreateTemp(b.TempDir(), "")
	if err != nil {
		b.Fatal(err)
	}
	defer script.Close()
	fmt.Fprint(script, "commit refs/heads/main\ncommitter A Person <person@example.com> 1800000000 +0000\n")
	fmt.Fprintf(script, "data 4\nData\nfrom %s\n", r.head)
	random, data := rand.NewChaCha8([32]byte{}), make([]byte, size)
	for i := range count {
		_, _ = random.Read(data) // it never fails
		fmt.Fprintf(script, "M 100644 inline data/%d/%d.yaml\ndata %d\n%s\n", i/filesInFolder, i, size, data)
	}
	if _, err := script.Seek(0, io.SeekStart); err != nil {
		b.Fatal(err)
	}
	r.feed(b, script, "-c", "core.compression=0", "fast-import", "--quiet", "--depth=0")
	r.head = r.Head(b, "main")
}

// BenchmarkHistory times a cold run that bumps values which have never changed, so that all
// history is read. RELEASE_BIN names another tagtide, whose runs take turns with ours.
func BenchmarkHistory(b *testing.B) {
	for _, size := range []int{200, 5000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			f := newFleet(b, shape{images: max(1, sized(size)/50), files: sized(size), commits: sized(2000)})
			f.git.Git(b, "repack", "-adq")
			programs := map[string]historyFigures{"": historyOf(size, "")}
			if release := os.Getenv("RELEASE_BIN"); release != "" {
				programs[release] = historyOf(size, byRelease)
			}
			times, cpu := map[string][]float64{}, map[string][]float64{}
			for range bumps {
				for program := range programs {
					took, used := f.runCold(b, program, "")
					times[program] = append(times[program], milliseconds(took))
					cpu[program] = append(cpu[program], milliseconds(used))
				}
			}
			for program, figures := range programs {
				record(b, files, figures.time, median(times[program]))
				record(b, files, figures.cpu, median(cpu[program]))
			}
		})
	}
}

// runCold times "run" with an empty store and cache, and takes its commit back. An empty program is our own.
func (f *fleet) runCold(b *testing.B, program, path string, flags ...string) (took, cpu time.Duration) {
	update := fmt.Sprintf("update: {path: %q}, sourceRef:", "./"+path)
	yaml := strings.Replace(harness.Automation("fleet", f.git.URL, ""), "sourceRef:", update, 1)
	door, user := harness.NewFiles(b), harness.NewUser(b)
	door.Apply(b, "objects", yaml+f.imageObjects())
	args := slices.Concat([]string{"run", "--store", b.TempDir()}, door.Flags(user), flags)
	var cmd *exec.Cmd
	if program == "" {
		cmd = user.Tagtide(args...)
	} else {
		cmd = user.Command(program, args...)
	}
	start := f.git.head
	began := time.Now()
	testpeer.Run(b, cmd)
	took = time.Since(began)

	f.git.await(b, f.images, newest)
	f.git.Git(b, "update-ref", "refs/heads/main", start)
	f.git.head = start
	return took, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}
