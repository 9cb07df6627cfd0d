package upstream

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
)

func names(keys []objects.Key) []string {
	var all []string
	for _, key := range keys {
		all = append(all, key.Name)
	}
	slices.Sort(all)
	return all
}

func TestAWebhookConcernsTheNearestMatchOfEachKind(t *testing.T) {
	interest := func(kind objects.Kind, name, repository string) Interest {
		return Interest{Object: objects.Key{Kind: kind, Name: name}, Repository: repository}
	}
	latest := interest(objects.OCIRepository, "latest", "outer.test/team/web")
	latest.Follows = func(tag string) bool { return tag == "latest" }
	interests := NewInterests(slices.Values([]Interest{
		interest(objects.ImageRepository, "web", "registry.test/team/web"),
		interest(objects.ImageRepository, "mirror", "mirror.test/team/web"),
		interest(objects.ImageRepository, "other", "registry.test/other/web"),
		interest(objects.ImageRepository, "proxied", "nexus.test/hosted/shop/api"),
		interest(objects.ImageRepository, "mariadb", "mariadb"),
		interest(objects.ImageRepository, "invalid", ""),
		latest,
	}))
	for _, c := range []struct {
		host, repository, tag string
		want                  []string
	}{
		{"Registry.test", "Team/Web", "1.0.0", []string{"web"}},
		{"registry.test", "team/web", "latest", []string{"latest", "web"}},
		{"", "team/web", "1.0.0", []string{"mirror", "web"}},
		{"registry:5000", "team/web", "", []string{"latest", "mirror", "web"}},
		{"docker.io", "library/mariadb", "", []string{"mariadb"}},
		{"", "mariadb", "", []string{"mariadb"}},
		{"", "shop/api", "", []string{"proxied"}},
		{"registry.test", "third/web", "", nil},
		{"registry.test", "", "", nil},
	} {
		if got := names(interests.Match(RegistryPush(c.host, c.repository, c.tag))); !slices.Equal(got, c.want) {
			t.Errorf("%s/%s:%s concerns %q; want %q", c.host, c.repository, c.tag, got, c.want)
		}
	}
}

func TestAGitPushConcernsARepositoryUnderAnyOfItsURLs(t *testing.T) {
	onMain := func(ref string) bool { return ref == "refs/heads/main" }
	interests := NewInterests(slices.Values([]Interest{
		{Object: objects.Key{Name: "fleet"}, GitURL: "ssh://git@git.test:2222/Shop/fleet", Follows: onMain},
		{Object: objects.Key{Name: "other"}, GitURL: "https://git.test/shop/other"},
	}))
	urls := []string{"https://git.test/shop/fleet.git", "git@git.test:shop/fleet.git"}
	for ref, want := range map[string][]string{"refs/heads/main": {"fleet"}, "": {"fleet"}, "refs/heads/x": nil} {
		if got := names(interests.Match(GitPush(urls, ref))); !slices.Equal(got, want) {
			t.Errorf("a push to %q concerns %q; want %q", ref, got, want)
		}
	}
}

func TestWebhooksForOthersLeaveAStoredScanAlone(t *testing.T) {
	set := New(Options{})
	for i := range 5000 {
		set.Announce(objects.Key{Name: fmt.Sprint(i)}, "1.0.0")
	}
	if !set.Resume(objects.Key{Name: "quiet"}, Address{Location: "quiet"}, "1.0.0", time.Now()) {
		t.Error("an object that no webhook named may not rest on its stored scan")
	}
	if set.Resume(objects.Key{Name: "4999"}, Address{Location: "named"}, "1.0.0", time.Now()) {
		t.Error("an object that a webhook named rests on its stored scan")
	}
}
