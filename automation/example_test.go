package automation_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/gitremote"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // a temporary directory
	values := `tag: 1.9.0 # {"$imagepolicy": "apps:web:tag"}` + "\n"
	if err := os.WriteFile(filepath.Join(dir, "values.yaml"), []byte(values), 0o644); err != nil {
		log.Fatal(err)
	}

	result, err := automation.UpdateDir(context.Background(), dir, automation.DirOptions{
		Decide: func(context.Context, string, marker.Group) marker.Decision {
			return marker.Decision{To: marker.Ref{Name: "ghcr.io/shop/web", Tag: "1.10.0"}}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(result.Diff())
	// Output:
	// --- a/values.yaml
	// +++ b/values.yaml
	// @@ -1 +1 @@
	// -tag: 1.9.0 # {"$imagepolicy": "apps:web:tag"}
	// +tag: 1.10.0 # {"$imagepolicy": "apps:web:tag"}
}

func ExampleUpdater_Run() {
	updater := automation.New(automation.Options{})
	defer updater.Close() //nolint:errcheck // the cache is disposable

	result, err := updater.Run(context.Background(), automation.Job{
		Remote:      gitremote.Remote{URL: "ssh://git@git.example/shop/fleet.git", HostLogins: true},
		Checkout:    gitremote.Ref{Branch: "main"},
		AuthorEmail: "bot@example.com",
		Decide: func(_ context.Context, _ string, g marker.Group) marker.Decision {
			if g.Policy != "web" {
				return marker.Decision{State: marker.Held}
			}
			return marker.Decision{To: marker.Ref{Name: "ghcr.io/shop/web", Tag: "1.10.0"}}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Commit)
}
