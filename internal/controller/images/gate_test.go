package images

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/crane"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/signers"
	"github.com/tagtide/tagtide/reason"
)

var prodGate = key(objects.ImageGate, "prod")

const cosignGate = "verify: {provider: cosign, secretRef: {name: keys}}"

// signer returns a function that signs a digest of team/web, and its public key.
func (w *world) signer() (sign func(digest string) string, public []byte) {
	k, err := localsign.NewKey()
	if err != nil {
		w.t.Fatal(err)
	}
	return func(digest string) string {
		if err := k.Sign(w.t.Context(), w.expand("REG/team/web@"+digest)); err != nil {
			w.t.Fatal(err)
		}
		return digest
	}, k.PublicPEM()
}

// signatureGate guards the policy web, and returns a function that signs for it.
func (w *world) signatureGate() func(digest string) string {
	sign, public := w.signer()
	w.secret("keys", map[string][]byte{"ci.pub": public})
	w.web("")
	w.put(prodGate, cosignGate)
	return sign
}

func (w *world) wantHeldBack(k objects.Key, want ...string) {
	w.t.Helper()
	var got []string
	for _, h := range w.standing(k).Held {
		got = append(got, h.Tag+" "+string(h.Code))
	}
	if !slices.Equal(got, want) {
		w.t.Errorf("held back: %q; want %q\n%+v", got, want, w.standing(k).Held)
	}
}

func signatureTag(digest string) string { return strings.Replace(digest, ":", "-", 1) + ".sig" }

func TestASignatureGateChoosesTheBestSignedTag(t *testing.T) {
	w := newWorld(t)
	sign := w.signatureGate()
	signAsStranger, _ := w.signer()
	good := sign(w.push("1.1.0"))
	w.push("1.2.0")
	signAsStranger(w.push("1.3.0"))
	if err := crane.Tag(w.expand("REG/team/web:"+signatureTag(good)), signatureTag(w.push("1.4.0"))); err != nil {
		t.Fatal(err)
	}
	w.pass()

	w.wantHeldBack(webPolicy, "1.4.0 "+string(reason.SignatureMismatch), "1.3.0 "+string(reason.SignatureUntrusted), "1.2.0 Unsigned")
	w.wantEdit("image: REG/team/web:1.0.0"+whole, "image: REG/team/web:1.1.0@"+good+whole, "")
	w.wantEdit("tag: 1.0.0"+tagPart, "tag: 1.1.0"+tagPart, reason.Unpinned)
	w.wantHeld("image: REG/team/web:1.2.0"+whole, reason.WouldDowngrade) // a new gate rolls nothing back
	w.wantReady(prodGate, true, "Succeeded", "guards 1 policy")

	const evidence = "signed by key ci.pub"
	w.wantReady(webPolicy, true, "Succeeded", "resolved to 1.1.0 with digest "+good+"; "+evidence)
	if !slices.ContainsFunc(w.events, func(e status.Event) bool {
		return strings.Contains(e.Message, evidence) && strings.Contains(e.Message, "1.4.0 is held back by ImageGate prod")
	}) {
		t.Errorf("events: %+v", w.events)
	}
	if got := w.standing(webPolicy).Trailers(); len(got) != 2 || !strings.HasPrefix(got[0], w.expand("Verified: REG/team/web:1.1.0@"+good+" "+evidence)) {
		t.Errorf("trailers: %q", got)
	}
	e, _ := w.Explain(webPolicy)
	if e.Selected.Digest != good || e.Candidates[2].Code != reason.Unsigned || e.Candidates[3].Code != reason.Selected {
		t.Errorf("explanation: %+v", e)
	}

	w.takeRequests()
	w.pass()
	if got := w.takeRequests().count(signatureTag(good)); got != 0 {
		t.Error("a stored pass was checked again")
	}
	w.clock.Add(int64(2 * time.Hour))
	w.registry.Delete(t, "team/web", signatureTag(good))
	w.pass()
	w.wantReady(webPolicy, false, "GateRefused", "no tag passes the gates")
	w.wantHeld("tag: 1.0.0"+tagPart, reason.SignatureMismatch)

	w.put(prodGate, cosignGate+", requireDigest: true")
	sign(good)
	w.pass()
	w.wantHeld("tag: 1.0.0"+tagPart, reason.DigestRequired)
	w.wantEdit("tag: 1.0.0"+tagPart+"digest: none"+sumPart, "tag: 1.1.0"+tagPart+"digest: "+good+sumPart, "")
}

func TestTheRealCosignAtTheGate(t *testing.T) {
	w := newWorld(t)
	w.registry = testpeer.StartRegistry(t, testpeer.RegistryOptions{})
	cosign := testpeer.NewCosignKey(t)
	cosign.SignBundle(t, w.expand("REG/team/web@"+w.push("1.1.0")))
	cosign.AttestSBOM(t, w.expand("REG/team/web@"+w.push("1.2.0")))
	w.signatureGate()
	w.secret("keys", map[string][]byte{"ci.pub": cosign.Public})
	w.pass()
	w.wantChoice(webPolicy, "1.1.0")
	w.wantHeldBack(webPolicy, "1.2.0 "+string(reason.NotASignature))
}

func TestCouldNotCheckMovesNothing(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusInternalServerError} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			w := newWorld(t)
			sign := w.signatureGate()
			sign(w.push("1.1.0"))
			w.intercept(signatureTag(sign(w.push("1.2.0"))), answer(code))
			w.pass()
			w.wantReady(webPolicy, false, "Failed", "could not check REG/team/web:1.2.0")
			w.wantHeld("tag: 1.0.0"+tagPart, reason.CouldNotCheck)

			w.intercept("", nil)
			w.pass()
			w.wantChoice(webPolicy, "1.2.0")
		})
	}
}

func TestATagMovedBetweenCheckAndUse(t *testing.T) {
	w := newWorld(t)
	good := w.signatureGate()(w.push("1.1.0"))
	w.serve()
	pinned, unpinned := w.Decider(), w.Decider()
	w.edit(unpinned, "tag: 1.0.0"+tagPart)
	if err := unpinned.Recheck(t.Context()); err != nil {
		t.Fatal(err)
	}

	w.push("1.1.0")
	if got, _ := w.edit(pinned, "image: REG/team/web:1.0.0"+whole); !strings.Contains(got, good) || pinned.Recheck(t.Context()) != nil {
		t.Errorf("got %s; want the verified digest", got)
	}
	if why, _ := reason.Of(unpinned.Recheck(t.Context())); why.Code != reason.TagMoved {
		t.Errorf("Recheck = %v", why)
	}
	w.awaitChoice(webPolicy, "")
	w.wantHeld("tag: 1.0.0"+tagPart, reason.Unsigned)
}

func TestAKeyThatLeavesItsSecretTakesItsVerdictsAlong(t *testing.T) {
	w := newWorld(t)
	w.signatureGate()(w.push("1.1.0"))
	w.pass()
	_, other := w.signer()
	w.secret("keys", map[string][]byte{"ci.pub": other})
	w.wantHeld("tag: 1.0.0"+tagPart, reason.ChoicePending)
	w.pass()
	w.wantHeld("tag: 1.0.0"+tagPart, reason.SignatureUntrusted)
}

func TestALateSignatureIsPickedUp(t *testing.T) {
	w := newWorld(t)
	sign := w.signatureGate()
	sign(w.push("1.0.0"))
	digest := w.push("1.1.0")
	w.serve()
	w.wantChoice(webPolicy, "1.0.0")

	// On a webhook: the clock stands still, and the list of tags does too.
	w.list("1.0.0", "1.1.0", "1.2.0")
	next := w.push("1.2.0")
	w.refresh(webPolicy)
	w.Pushed("", "team/web", signatureTag(sign(digest)))
	w.awaitChoice(webPolicy, "1.1.0")

	// By itself, once the back-off has passed.
	sign(next)
	w.clock.Add(int64(2 * time.Second))
	w.awaitChoice(webPolicy, "1.2.0")
}

func TestAGateNeverVanishesSilently(t *testing.T) {
	const value = "tag: 1.0.0" + tagPart
	w := newWorld(t)
	w.push("1.1.0")
	w.web("")

	w.put(prodGate, cosignGate)
	w.pass()
	w.wantReady(prodGate, false, "GateUnusable", "keys")
	w.wantReady(webPolicy, false, "GateBlocked", "ImageGate apps/prod")
	w.wantHeld(value, reason.GateUnusable)

	w.put(prodGate, "policySelector: {matchExpressions: [{key: tier, operator: Near}]}")
	w.pass()
	w.wantHeld(value, reason.GateUnusable)

	w.put(prodGate, "minimumAge: 0s")
	w.pass()
	w.wantHeld(value, reason.GateUnusable)

	w.door.Apply(engine.Change{Put: []objects.Entry{{Key: prodGate, Object: w.object(prodGate, ""), Err: errors.New("unknown field"), Passive: true}}})
	w.pass()
	w.wantHeld(value, reason.GateUnusable)

	w.put(prodGate, "policySelector: {matchLabels: {tier: prod}}, platforms: [linux/amd64]")
	w.pass()
	w.wantReady(prodGate, true, "GateSelectsNothing", "selects no policy")
	w.wantChoice(webPolicy, "1.1.0")

	w.options.RequireGate = true
	w.pass()
	w.wantHeld(value, reason.GateRequired)

	w.options.RequireGate = false
	policy := w.get(webPolicy).DeepCopyObject().(objects.Object)
	policy.SetAnnotations(map[string]string{v1alpha1.RequireGateAnnotation: "prod"})
	w.door.Put(policy)
	w.serve()
	w.wantHeld(value, reason.GateRequired)

	policy.SetLabels(map[string]string{"tier": "prod"})
	w.door.Put(policy)
	w.awaitChoice(webPolicy, "1.1.0")
	testpeer.Eventually(t, "the gate to list its policy", func() bool {
		return slices.Equal(w.get(prodGate).(*v1alpha1.ImageGate).Status.SelectedPolicies, []string{"ImagePolicy/web"})
	})
}

func TestPlatforms(t *testing.T) {
	w := newWorld(t)
	w.registry.SeedIndex(t, "team/web", "1.1.0", "linux/amd64", "linux/arm64/v8")
	w.registry.SeedIndex(t, "team/web", "1.2.0", "linux/amd64", "linux/arm/v7")
	w.push("1.3.0")
	w.web("")
	w.put(prodGate, "platforms: [linux/amd64, linux/arm64]")
	w.pass()
	w.wantHeldBack(webPolicy, "1.3.0 PlatformMissing", "1.2.0 PlatformMissing")
	w.wantEdit("image: REG/team/web:1.0.0"+whole, "image: REG/team/web:1.1.0"+whole, "")
}

func TestHourlyTagsUnderA72HourGate(t *testing.T) {
	w := newWorld(t)
	w.web("")
	w.put(prodGate, "minimumAge: 72h")
	w.push("1.0.0")
	w.serve()
	w.wantReady(webPolicy, true, "Waiting", "until 2026-01-04T00:00:00Z: it must be 72h old")
	w.wantReady(webPolicy, true, "Waiting", "have restarted")
	for hour := 1; hour <= 200; hour++ {
		w.clock.Add(int64(time.Hour))
		w.push(fmt.Sprint("1.0.", hour))
		if hour == 150 {
			w.serve()
		}
		w.takeRequests()
		w.refresh(webPolicy)
		want := ""
		if hour >= 72 {
			want = fmt.Sprint("1.0.", hour-72)
		}
		w.wantChoice(webPolicy, want)
		if got := w.takeRequests(); len(got) > 3 {
			t.Fatalf("hour %d cost %v; want the list, the new tag and the chosen one", hour, got)
		}
	}
}

func TestASteadyGatedScanOf10000Tags(t *testing.T) {
	w := newWorld(t)
	tags := make([]string, 10_000)
	for i := range tags {
		tags[i] = fmt.Sprint("1.0.", i)
	}
	w.signatureGate()(w.push(tags[9997]))
	w.push(tags[9998])
	w.push(tags[9999])
	w.list(tags...)
	w.serve()
	w.takeRequests()

	w.refresh(webPolicy)
	w.wantChoice(webPolicy, tags[9997])
	got := w.takeRequests()
	// A look-up asks for the referrers, their fallback tag and the legacy tag.
	if got.count("tags/list") != 1 || got.count("HEAD /v2/team/web/manifests/1.0.") != 3 || got.count("/referrers/") != 2 || len(got) > 1+3+2*3 {
		t.Errorf("requests: %q", got)
	}
	t.Logf("%d requests", len(got))
}

func TestPoliciesShareTheirLookUps(t *testing.T) {
	w := newWorld(t)
	sign, public := w.signer()
	w.secret("keys", map[string][]byte{"ci.pub": public})
	w.put(prodGate, cosignGate)
	w.web("")
	policies := []objects.Key{webPolicy}
	for i := range 20 {
		policies = append(policies, key(objects.ImagePolicy, fmt.Sprint("web-", i)))
		w.put(policies[i+1], `imageRepositoryRef: {name: web}, policy: {semver: {range: "1.x"}}`)
	}
	good, late := sign(w.push("1.1.0")), w.push("1.2.0")
	want := func(tag string, forGood, forLate int) {
		t.Helper()
		for _, k := range policies {
			w.awaitChoice(k, tag)
		}
		if got := w.takeRequests(); got.count(signatureTag(good)) != forGood || got.count(signatureTag(late)) != forLate {
			t.Errorf("requests: %q", got)
		}
	}
	w.takeRequests()
	w.serve()
	want("1.1.0", 1, 1)

	w.clock.Add(int64(2 * time.Hour))
	if err := w.Refresh(t.Context(), policies...); err != nil {
		t.Fatal(err)
	}
	want("1.1.0", 1, 1)

	sign(late)
	w.takeRequests()
	w.Pushed("", "team/web", signatureTag(late))
	want("1.2.0", 0, 1)

	// Another namespace has the same repository and the same gate, but its own look-ups.
	w.door.Put(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "keys"}, Data: map[string][]byte{"ci.pub": public}})
	w.put(key(objects.ImageGate, "other/prod"), cosignGate)
	w.put(key(objects.ImageRepository, "other/web"), `image: "REG/team/web", interval: 1h`)
	policies = []objects.Key{key(objects.ImagePolicy, "other/web")}
	w.put(policies[0], `imageRepositoryRef: {name: web}, policy: {semver: {range: "1.x"}}`)
	want("1.2.0", 0, 1)
}

func TestAWalkIsBounded(t *testing.T) {
	w := newWorld(t)
	w.signatureGate()(w.push("1.0.0"))
	for i := range 25 {
		w.push(fmt.Sprint("1.1.", i))
	}
	w.pass()
	w.wantReady(webPolicy, false, "GateRefused", "20 tags are held back")
	if e, _ := w.Explain(webPolicy); e.Selected != nil || e.Candidates[25].Code != reason.NotChecked {
		t.Errorf("explanation: %+v", e)
	}
}

func TestAKeylessGateChecksSubjectAndIssuer(t *testing.T) {
	w, sigstore, logged := newWorld(t), signers.NewSigstore(), signers.Proofs{Log: true}
	w.secret("root", map[string][]byte{"trusted_root.json": sigstore.TrustedRoot(logged)})
	w.put(prodGate, `verify: {provider: cosign, trustedRootSecretRef: {name: root},
		matchOIDCIdentity: [{subject: '^ci@example\.com$', issuer: '^https://id\.example\.com$'}]}`)
	w.web("")
	sign := func(tag, subject, issuer string) {
		sigstore.SignBundle(t, w.expand("REG/team/web@"+w.push(tag)), subject, issuer, logged)
	}
	sign("1.1.0", "ci@example.com", "https://id.example.com")
	sign("1.2.0", "intern@example.com", "https://id.example.com")
	sign("1.3.0", "ci@example.com", "https://other.example.com")
	w.pass()
	w.wantHeldBack(webPolicy, "1.3.0 SignatureUntrusted", "1.2.0 SignatureUntrusted")
	w.wantReady(webPolicy, true, "Succeeded", "signed by ci@example.com")
}

func TestANotationGate(t *testing.T) {
	w, notary := newWorld(t), signers.NewNotary()
	w.secret("keys", map[string][]byte{"root.crt": notary.RootPEM(), "trustpolicy.json": []byte(`{"version": "1.0", "trustPolicies": [{
		"name": "all", "registryScopes": ["*"], "trustStores": ["ca:root"], "trustedIdentities": ["*"],
		"signatureVerification": {"level": "strict", "override": {"revocation": "skip"}}}]}`)})
	w.put(prodGate, "verify: {provider: notation, secretRef: {name: keys}}")
	w.web("")
	notary.Sign(t, w.expand("REG/team/web@"+w.push("1.1.0")), "application/jose+json")
	signers.NewNotary().Sign(t, w.expand("REG/team/web@"+w.push("1.2.0")), "application/jose+json")
	w.pass()
	w.wantChoice(webPolicy, "1.1.0")
	w.wantHeldBack(webPolicy, "1.2.0 SignatureUntrusted")
}
