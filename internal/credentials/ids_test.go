package credentials

import (
	"sync"
	"testing"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/storage"
)

// lastingIDs returns each kind of ID that reaches a disk, for one password.
func lastingIDs(t *testing.T, salt, password string) map[string]string {
	r := New(Options{Salt: func() string { return salt }})
	lookup := fixture{secrets: map[string]keys{
		"team/pull":  {".dockerconfigjson": `{"auths":{"reg.test":{"username":"me","password":"` + password + `"}}}`},
		"team/login": {"username": "me", "password": password},
		"team/proxy": {"address": "http://127.0.0.1:1", "username": "me", "password": password},
	}}
	image := func(spec imageSpec) string { return ok(r.ImageRepository(t.Context(), lookup, imageIn(spec))).ID }
	helm := func(url, secret string) string {
		spec := sourcev1.HelmRepositorySpec{URL: url, SecretRef: named(secret)}
		return ok(r.HelmRepository(t.Context(), lookup, &sourcev1.HelmRepository{ObjectMeta: inTeam, Spec: spec})).ID
	}
	git := func(url, secret string) string {
		spec := sourcev1.GitRepositorySpec{URL: url, SecretRef: named(secret)}
		return ok(r.GitRepository(t.Context(), lookup, &sourcev1.GitRepository{ObjectMeta: inTeam, Spec: spec})).Identity
	}
	return map[string]string{
		"pull Secret": image(imageSpec{SecretRef: named("pull")}),
		"proxy":       image(imageSpec{ProxySecretRef: named("proxy")}),
		"Helm Secret": helm("https://charts.test", "login"),
		"Helm URL":    helm("https://me:"+password+"@charts.test", ""),
		"Helm query":  helm("https://charts.test?key="+password, ""),
		"Git Secret":  git("https://git.test/a", "login"),
		"Git URL":     git("https://me:"+password+"@git.test/a", ""),
	}
}

func TestLastingIDsOutliveTheProcessAndFollowThePassword(t *testing.T) {
	first, otherPassword := lastingIDs(t, "a", "hunter2"), lastingIDs(t, "a", "hunter3")
	defer func(key string) { processKey = key }(processKey)
	processKey = "another process's"
	for name, restarted := range lastingIDs(t, "a", "hunter2") {
		if restarted != first[name] || restarted == otherPassword[name] {
			t.Errorf("%s: %s, after a restart %s, with another password %s", name, first[name], restarted, otherPassword[name])
		}
	}
	otherStore := lastingIDs(t, "b", "hunter2")
	for _, name := range []string{"pull Secret", "Helm Secret", "Helm URL", "Helm query"} {
		if otherStore[name] == first[name] {
			t.Errorf("%s has one ID in two stores", name)
		}
	}
}

func TestAnIDWithoutALoginNeedsNoSalt(t *testing.T) {
	r := New(Options{HostLogins: true, Salt: func() string {
		t.Error("the store was asked")
		return ""
	}})
	// This is the login of the scan in test/testdata/stores/format-1.
	const stored = "573c3529513879ee16ea5ce6a45c1aad"
	if got := ok(r.ImageRepository(t.Context(), fixture{}, imageIn(imageSpec{}))).ID; got != stored {
		t.Errorf("got %s, so stored scans would not be reused", got)
	}
}

func TestReplicasAgreeOnAStoresSalt(t *testing.T) {
	open := func(dir string, o storage.Options) *storage.Store {
		store := ok(storage.Open(t.Context(), dir, o))
		t.Cleanup(func() { _ = store.Close() })
		return store
	}
	dir, salts := t.TempDir(), make([]string, 4)
	var replicas sync.WaitGroup
	for i := range salts {
		store := open(dir, storage.Options{})
		replicas.Go(func() { salts[i] = StoredSalt(store) })
	}
	replicas.Wait()
	want := StoredSalt(open(dir, storage.Options{ReadOnly: true}))
	for _, salt := range salts {
		if salt != want {
			t.Errorf("a replica has the salt %s, and the store %s", salt, want)
		}
	}
	unwritable := open(t.TempDir(), storage.Options{ReadOnly: true})
	if StoredSalt(open(t.TempDir(), storage.Options{})) == want || StoredSalt(unwritable) == "" {
		t.Error("another store has no salt of its own")
	}
}
