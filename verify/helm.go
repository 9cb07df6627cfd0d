package verify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/opencontainers/go-digest"
	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

const (
	chartLayerType      = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	oldChartLayerType   = "application/tar+gzip"
	provenanceLayerType = "application/vnd.cncf.helm.chart.provenance.v1.prov"
)

// Helm returns a verifier of the provenance files that helm package --sign
// writes. The keyrings, by name, are OpenPGP public keys, binary or armoured.
func Helm(keyrings map[string][]byte) (*Verifier, error) {
	if len(keyrings) == 0 {
		return nil, errors.New("no keyring is given; add the output of gpg --export")
	}
	ring, err := parseKeyrings(keyrings)
	if err != nil {
		return nil, err
	}
	return &Verifier{provider: ProviderHelm, id: fingerprint(ProviderHelm, keyrings), scheme: helmScheme{ring}}, nil
}

// VerifyChart checks a chart from an HTTP repository against its provenance
// file, which is nil if the repository has none. archiveDigest is "sha256:" and
// the hash of the archive. The name and version are those in the index: they
// must be the signed ones, or an old chart could pose as a new one.
//
// Only a verifier from [Helm] can do this.
func (v *Verifier) VerifyChart(name, version, archiveDigest string, provenance []byte) (Evidence, error) {
	h, ok := v.scheme.(helmScheme)
	if !ok {
		return Evidence{}, fmt.Errorf("%s checks only charts in OCI registries; "+
			"use Helm provenance for an HTTP repository", v.provider)
	}
	signer, chart, err := h.check(archiveDigest, provenance)
	if err != nil {
		return Evidence{}, err
	}
	if chart.Name != name || chart.Version != version {
		return Evidence{}, refuse(reason.SignatureMismatch, "find out who changed the index",
			"the chart listed as %s %s was signed as %s %s", name, version, chart.Name, chart.Version)
	}
	return Evidence{Provider: ProviderHelm, Signer: signer, Digest: archiveDigest}, nil
}

type helmScheme struct{ ring keyring }

// verify needs no chart download: the manifest names the archive's digest.
func (h helmScheme) verify(ctx context.Context, from *registry.Remote, subject digest.Digest) (Evidence, error) {
	manifest, err := from.Manifest(ctx, subject.String())
	if err != nil {
		return Evidence{}, err
	}
	at := slices.IndexFunc(manifest.Layers, func(l registry.Descriptor) bool {
		return l.MediaType == provenanceLayerType
	})
	if at < 0 {
		return Evidence{}, noProvenance()
	}
	// The manifest is not signed, so a further layer could be read in the chart's place.
	rest := slices.Delete(slices.Clone(manifest.Layers), at, at+1)
	if len(rest) != 1 || rest[0].MediaType != chartLayerType && rest[0].MediaType != oldChartLayerType {
		return Evidence{}, refuse(reason.SignatureMismatch, "push it with helm push",
			"%s is not just a chart and its provenance, and the signature covers nothing else", subject)
	}
	provenance, err := readSignature(ctx, from, manifest.Layers[at])
	if err != nil {
		return Evidence{}, err
	}
	signer, _, err := h.check(rest[0].Digest, provenance)
	return Evidence{Signer: signer}, err
}

type signedChart struct {
	Name    string `yaml:"name"`
	Version string `yaml:"version"`
}

func (h helmScheme) check(archiveDigest string, provenance []byte) (signer string, chart signedChart, err error) {
	if provenance == nil {
		return "", chart, noProvenance()
	}
	block, _ := clearsign.Decode(provenance)
	if block == nil {
		return "", chart, malformed(errors.New("the provenance file is not a signed message"))
	}
	if signer, err = h.ring.check("the provenance file", block.Bytes, block.ArmoredSignature.Body); err != nil {
		return "", chart, err
	}
	var sums struct {
		Files map[string]string `yaml:"files"`
	}
	metadata, files, _ := bytes.Cut(block.Plaintext, []byte("\n...\n"))
	if err := errors.Join(yaml.Unmarshal(metadata, &chart), yaml.Unmarshal(files, &sums)); err != nil {
		return "", chart, malformed(err)
	}
	if !slices.Contains(slices.Collect(maps.Values(sums.Files)), archiveDigest) {
		return "", chart, changedSinceSigned("the chart archive " + archiveDigest)
	}
	return signer, chart, nil
}

func noProvenance() error {
	return refuse(reason.Unsigned, "publish it with the file that helm package --sign writes",
		"the chart has no provenance file")
}
