package files

import (
	"testing"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/door/branch"
	"github.com/tagtide/tagtide/internal/loopback/localgit"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/upstream"
)

func TestOnlyOthersCommitsToInputsCallForALoad(t *testing.T) {
	workload := func(tag string) string { return "apiVersion: v1\nkind: Pod\nimage: web:" + tag + "\n" }
	remote := testpeer.StartGitHTTP(t, localgit.Options{}).Repo(t, "fleet")
	head := remote.Commit(t, "main", "Start", map[string]string{"rules/p.yaml": policy("a", "1.x"), "rules/web.yaml": workload("1")})
	upstreams := upstream.New(upstream.Options{})
	t.Cleanup(func() { must(t, upstreams.Close()) })
	follower := branch.New(branch.Options{From: remote.URL})
	follower.Access = branch.Access{Upstreams: upstreams, Logins: credentials.New(credentials.Options{})}
	d, _ := open(t, DoorOptions{Branch: follower, Follow: true}, "rules")

	for _, step := range []struct {
		path, content  string
		isOwn, isStale bool
	}{
		{path: "apps/web.yaml", content: workload("1")},
		{path: "rules/README.md", content: "Rules"},
		{path: "rules/.hidden/p.yaml", content: policy("b", "1.x")},
		{path: "rules/web.yaml", content: workload("2"), isOwn: true},
		{path: "rules/web.yaml", content: workload("3"), isStale: true},
		{path: "rules/new/deep/p.yaml", content: policy("b", "1.x"), isStale: true},
		{path: "rules/new/deep/p.yaml", isStale: true},
		// A bump of an object is read, but only by the next poll.
		{path: "rules/p.yaml", content: policy("a", "2.x"), isOwn: true, isStale: true},
	} {
		base := head
		head = remote.Commit(t, "main", "Edit", map[string]string{step.path: step.content})
		if step.isOwn {
			d.Pushed(plumbing.NewHash(base), plumbing.NewHash(head))
		}
		isStale, err := follower.Poll(t.Context())
		if err != nil || isStale != step.isStale {
			t.Errorf("%+v: stale = %t, %v", step, isStale, err)
		}
		if isStale {
			reload(t, d)
		}
	}
	wantLines(t, "objects", summary(d.Set().Entries), "ImagePolicy default/a 2.x")
}
