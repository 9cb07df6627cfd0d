package verify_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/tagtide/tagtide/internal/loopback/localsign"
	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/testpeer/signers"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/verify"
)

func TestHelmProvenance(t *testing.T) {
	t.Parallel()
	key, stranger, dir := testpeer.NewPGPKey(t, "charts"), testpeer.NewPGPKey(t, "stranger"), t.TempDir()
	// The description has the line that separates a provenance file's two parts.
	chart := "apiVersion: v2\nname: web\nversion: 1.10.0+build.1\ndescription: \"a\\n...\\n- b\"\n"
	if err := os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte(chart), 0o600); err != nil {
		t.Fatal(err)
	}
	path := key.PackageChart(t, dir)
	archive, provenance := must(os.ReadFile(path)), must(os.ReadFile(path+".prov"))
	sum, changed := digest.FromBytes(archive).String(), append(slices.Clone(archive), 0)
	keyring := func(data []byte) *verify.Verifier { return must(verify.Helm(map[string][]byte{"keyring": data})) }
	v := keyring(key.Public)
	const version, signer = "1.10.0+build.1", "charts <charts@example.com>"

	t.Run("HTTP", func(t *testing.T) {
		for _, ring := range [][]byte{key.Public, key.PublicBinary, slices.Concat(stranger.Public, key.Public), slices.Concat(stranger.PublicBinary, key.PublicBinary)} {
			got := signedBy(t, signer)(keyring(ring).VerifyChart("web", version, sum, provenance))
			if got.Digest != sum || got.Provider != verify.ProviderHelm || !strings.Contains(got.Signer, key.Fingerprint) {
				t.Errorf("evidence = %+v", got)
			}
		}
		changedSum := digest.FromBytes(changed).String()
		refused(t, reason.Unsigned)(v.VerifyChart("web", version, sum, nil))
		refused(t, reason.SignatureInvalid)(v.VerifyChart("web", version, sum, []byte("<html>")))
		refused(t, reason.SignatureUntrusted)(keyring(stranger.Public).VerifyChart("web", version, sum, provenance))
		refused(t, reason.SignatureMismatch)(v.VerifyChart("web", version, changedSum, provenance))
		refused(t, reason.SignatureMismatch)(v.VerifyChart("web", version, changedSum, bytes.Replace(provenance, []byte(sum), []byte(changedSum), 1)))
		refused(t, reason.SignatureMismatch)(v.VerifyChart("web", "2.0.0", sum, provenance))
		refused(t, reason.SignatureMismatch)(v.VerifyChart("api", version, sum, provenance))
		undecided(t)(trusting(must(localsign.NewKey()).PublicPEM()).VerifyChart("web", version, sum, provenance))
	})

	t.Run("OCI", func(t *testing.T) {
		reg := testpeer.MemoryRegistry(t, nil)
		push := exec.Command(testpeer.Need(t, "helm"), "push", "--plain-http", path, "oci://"+reg.Host)
		push.Env = []string{"HOME=" + t.TempDir()}
		testpeer.Run(t, push)
		i := image{Image: signers.At(t, reg.Host+"/web"), t: t}
		manifest := must(i.Manifest(t.Context(), "1.10.0_build.1"))
		i.Digest = manifest.Digest
		if got := signedBy(t, signer)(i.verify(v)); got.Digest != i.Digest {
			t.Errorf("evidence = %+v", got)
		}
		refused(t, reason.SignatureUntrusted)(i.verify(keyring(stranger.Public)))

		content := i.PutBlob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", archive, nil)
		other := i.PutBlob(content.MediaType, changed, nil)
		prov := i.PutBlob("application/vnd.cncf.helm.chart.provenance.v1.prov", provenance, nil)
		i.Digest = i.Push("", map[string]any{}, content)
		refused(t, reason.Unsigned)(i.verify(v))
		i.Digest = i.Push("", map[string]any{}, other, prov)
		refused(t, reason.SignatureMismatch)(i.verify(v))
		i.Digest = i.Push("", map[string]any{}, content, prov, other)
		refused(t, reason.SignatureMismatch)(i.verify(v))
		i.Digest = i.Push("", map[string]any{}, prov, content)
		signedBy(t, signer)(i.verify(v))
	})

	t.Run("revoked key", func(t *testing.T) {
		home := strings.TrimPrefix(key.Env[0], "GNUPGHOME=")
		// gpg writes this with each key, behind a colon that guards against accidents.
		certificate := filepath.Join(home, "openpgp-revocs.d", key.Fingerprint+".rev")
		if err := os.WriteFile(certificate, bytes.Replace(must(os.ReadFile(certificate)), []byte(":-----"), []byte("-----"), 1), 0o600); err != nil {
			t.Fatal(err)
		}
		key.GPG(t, "--import", certificate)
		refused(t, reason.SignatureInvalid)(keyring(key.GPG(t, "--export")).VerifyChart("web", version, sum, provenance))
	})

	for _, bad := range []map[string][]byte{nil, {"k": nil}, {"k": []byte("text")}, {"k": key.Public[:200]}} {
		if _, err := verify.Helm(bad); err == nil || !strings.Contains(err.Error(), "gpg --export") {
			t.Errorf("keyring %q: error = %v", bad, err)
		}
	}
}
