package sources_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/fluxcd/pkg/apis/meta"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/opencontainers/go-digest"
	"sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/state"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/signers"
	"github.com/tagtide/tagtide/storage"
)

const actions = "https://issuer.invalid"

// pipelines sign keyless, for a source that names no identity.
type pipelines struct {
	t        *testing.T
	peer     *testpeer.Registry
	sigstore signers.Sigstore
	root     objects.Object
	releases int
}

var logged = signers.Proofs{Log: true}

func newPipelines(t *testing.T) *pipelines {
	sigstore := signers.NewSigstore()
	root := secret("root", map[string][]byte{"trusted_root.json": sigstore.TrustedRoot(logged)})
	return &pipelines{t: t, peer: testpeer.MemoryRegistry(t, nil), sigstore: sigstore, root: root}
}

// release pushes a new version, signed by each subject, and returns an object that follows it.
func (p *pipelines) release(repository, issuer string, subjects ...string) (obj *sourcev1.OCIRepository, revision string) {
	p.releases++
	tag := fmt.Sprint("v", p.releases)
	pushed := publish(p.t, p.peer, repository, tag, map[string]string{tag: ""})
	for _, subject := range subjects {
		p.sigstore.SignBundle(p.t, p.peer.Host+"/"+repository+"@"+pushed, subject, issuer, logged)
	}
	obj = ociRepository("config", p.peer, repository, sourcev1.OCIRepositoryRef{Tag: tag})
	obj.Spec.Verify = &sourcev1.OCIRepositoryVerification{
		Provider: "cosign", TrustedRootSecretRef: &meta.LocalObjectReference{Name: "root"},
	}
	return obj, tag + "@" + pushed
}

func TestTheFirstKeylessSignerIsKept(t *testing.T) {
	for first, c := range map[string]struct{ same, stranger string }{
		"https://github.com/acme/shop/.github/workflows/release.yml@refs/tags/v1": {
			"https://github.com/acme/shop/.github/workflows/hotfix.yml@refs/tags/v2",
			"https://github.com/acme/shop-fork/.github/workflows/release.yml@refs/tags/v1",
		},
		"https://gitlab.com/acme/team/shop//.gitlab-ci.yml@refs/tags/v1": {
			"https://gitlab.com/acme/team/shop//.gitlab-ci.yml@refs/tags/v2",
			"https://gitlab.com/acme/team/shop/sub//.gitlab-ci.yml@refs/tags/v1",
		},
		"ci@acme.test": {"ci@acme.test", "ci@acme.test.other.test"},
	} {
		r, p := newRig(t), newPipelines(t)
		admit := func(obj *sourcev1.OCIRepository, revision string) {
			t.Helper()
			r.pass(obj, p.root)
			r.ready(obj, revision)
			r.want(obj, "SourceVerified=True/Succeeded", "trusted on first use")
		}
		admit(p.release("config", actions, first))
		admit(p.release("config", actions, c.same))
		both, served := p.release("config", actions, c.same, c.stranger)
		admit(both, served)

		r = r.restart()
		otherIssuer, _ := p.release("config", "https://other.invalid", c.same)
		strangers, revision := p.release("config", actions, c.stranger)
		for _, obj := range []*sourcev1.OCIRepository{otherIssuer, strangers} {
			r.pass(obj)
			r.want(obj, "SourceVerified=False/VerificationError", "trusted on first use is "+first)
			if got := r.artifact(obj).Revision; got != served {
				t.Fatalf("%s is served", got)
			}
		}

		// The advice works as it stands.
		_, advice, _ := strings.Cut(status.Get(now(r, strangers), sourcev1.SourceVerifiedCondition).Message, "spec.verify ")
		advised := strangers.DeepCopy()
		must(0, yaml.UnmarshalStrict([]byte(advice), advised.Spec.Verify))
		r.pass(advised)
		r.ready(advised, revision)
		if verified := status.Get(now(r, advised), sourcev1.SourceVerifiedCondition); strings.Contains(verified.Message, "first use") {
			t.Errorf("with identities: %s", verified.Message)
		}

		// Another URL starts afresh.
		admit(p.release("other", actions, c.stranger))
		moved, _ := p.release("other", actions, first)
		r.pass(moved)
		r.want(moved, "SourceVerified=False/VerificationError", "trusted on first use is "+c.stranger)
	}
}

// editRecord rewrites an object's record in the store, and returns the result.
func (r *rig) editRecord(obj objects.Object, edit func(string) string) string {
	store := must(storage.Open(r.t.Context(), r.location, storage.Options{}))
	defer func() { _ = store.Close() }()
	key := state.StoreKey(objects.KeyOf(obj), "artifacts")
	record := must(store.Get(r.t.Context(), key))
	record.Data = []byte(edit(string(record.Data)))
	must(store.Put(r.t.Context(), key, record))
	return string(record.Data)
}

func TestARecordWithoutAFirstSignerTrustsThatOfWhatItServes(t *testing.T) {
	r, p := newRig(t), newPipelines(t)
	obj, _ := p.release("config", actions, "ci@acme.test")
	r.pass(obj, p.root)
	r.editRecord(obj, strings.NewReplacer(`"firstSigner"`, `"unknown"`, ", trusted on first use", "").Replace)

	r = r.restart()
	strangers, _ := p.release("config", actions, "stranger@other.test")
	r.pass(strangers)
	r.want(obj, "SourceVerified=False/VerificationError", "trusted on first use is ci@acme.test")
	r.pass(obj)
	r.want(obj, "SourceVerified=True/Succeeded", "trusted on first use")
}

func TestAFastHashOfAURLsLoginLeavesTheStore(t *testing.T) {
	fastHash := func(values ...any) string { return digest.FromBytes(must(json.Marshal(values))).Encoded()[:32] }
	r, m := newRig(t), newMuseum(t, "1.0.0")
	repo := helmRepository("charts", strings.Replace(m.url, "://", "://me:hunter2@", 1))
	chart := helmChart("web", repo, "web", "*")
	r.pass(repo, chart)
	url := r.artifact(chart).URL[len(r.server.URL()):]

	fast := map[objects.Object]string{repo: fastHash(repo.Spec.URL)}
	fast[chart] = fastHash(objects.KeyOf(repo), fast[repo], "web", nil)
	for obj, hash := range fast {
		r.editRecord(obj, func(data string) string {
			var record struct{ Admission string }
			must(0, json.Unmarshal([]byte(data), &record))
			return strings.ReplaceAll(data, record.Admission, hash)
		})
	}

	r = r.restart()
	m.requests.Store(0)
	r.pass()
	m.wantRequests(t, "the index, and no chart", 1)
	if code, _ := get(r.server.URL() + url); code != http.StatusOK || !strings.Contains(r.servedIndex(), "1.0.0") {
		t.Errorf("the chart's URL answers %d, and the index is %s", code, r.servedIndex())
	}
	for obj, hash := range fast {
		if record := r.editRecord(obj, strings.Clone); strings.Contains(record, hash) {
			t.Errorf("the record of %s can be guessed from: %s", objects.KeyOf(obj), record)
		}
	}
}
