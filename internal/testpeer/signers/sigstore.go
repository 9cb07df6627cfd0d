package signers

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	cosignbundle "github.com/sigstore/cosign/v3/pkg/cosign/bundle"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protodsse "github.com/sigstore/protobuf-specs/gen/pb-go/dsse"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
)

// Sigstore is a CA, a log and a timestamp authority that live in the test.
type Sigstore struct{ virtual *ca.VirtualSigstore }

// NewSigstore makes one with new keys.
func NewSigstore() Sigstore { return Sigstore{must(ca.NewVirtualSigstore())} }

// Proofs are the parts of a trusted root, or of a signature, beyond the certificates.
type Proofs struct {
	Log, Timestamp, CertificateLog bool
	// LogTime is when the log says that it got the signature. Zero is a minute from now.
	LogTime time.Time
	// NoPromise leaves out the log's signed time, as Rekor v2 does.
	NoPromise bool
}

func (p Proofs) time() time.Time {
	if p.LogTime.IsZero() {
		return time.Now().Add(time.Minute)
	}
	return p.LogTime
}

// TrustedRoot returns a trusted_root.json that demands the proofs.
func (s Sigstore) TrustedRoot(p Proofs) []byte {
	logs := func(wanted bool, all map[string]*root.TransparencyLog) map[string]*root.TransparencyLog {
		for id, log := range all {
			log.ID = must(hex.DecodeString(id))
		}
		if !wanted {
			return nil
		}
		return all
	}
	var stampers []root.TimestampingAuthority
	if p.Timestamp {
		stampers = s.virtual.TimestampingAuthorities()
	}
	return must(must(root.NewTrustedRoot(root.TrustedRootMediaType01,
		s.virtual.FulcioCertificateAuthorities(), logs(p.CertificateLog, s.virtual.CTLogs()), stampers, logs(p.Log, s.virtual.RekorLogs()))).MarshalJSON())
}

// promise returns the log's entry for a signature, with its signed time.
func (s Sigstore) promise(signed *ca.TestEntity) (*protorekor.TransparencyLogEntry, tlog.RekorPayload, []byte) {
	entry := must(signed.TlogEntries())[0].TransparencyLogEntry()
	payload := tlog.RekorPayload{
		Body: base64.StdEncoding.EncodeToString(entry.CanonicalizedBody), IntegratedTime: entry.IntegratedTime,
		LogIndex: entry.LogIndex, LogID: must(s.virtual.RekorLogID()),
	}
	return entry, payload, must(s.virtual.RekorSignPayload(payload))
}

// SignLegacy replaces the ".sig" tag of ref, which is "host/repository@digest".
func (s Sigstore) SignLegacy(t testing.TB, ref, subject, issuer string, p Proofs) {
	i := At(t, ref)
	claim := fmt.Appendf(nil, `{"critical": {"image": {"docker-manifest-digest": %q}, "type": "cosign container image signature"}}`, i.Digest)
	signed := must(s.virtual.SignAtTime(subject, issuer, claim, p.time()))
	annotations := map[string]string{
		"dev.cosignproject.cosign/signature": base64.StdEncoding.EncodeToString(must(signed.SignatureContent()).Signature()),
		"dev.sigstore.cosign/certificate":    string(must(cryptoutils.MarshalCertificateToPEM(must(signed.VerificationContent()).Certificate()))),
	}
	if p.Log {
		_, payload, set := s.promise(signed)
		annotations["dev.sigstore.cosign/bundle"] = string(must(json.Marshal(cosignbundle.RekorBundle{SignedEntryTimestamp: set, Payload: cosignbundle.RekorPayload(payload)})))
	}
	if p.Timestamp {
		annotations["dev.sigstore.cosign/rfc3161timestamp"] = string(must(json.Marshal(cosignbundle.RFC3161Timestamp{SignedRFC3161Timestamp: must(signed.Timestamps())[0]})))
	}
	i.PutLegacy(i.PutBlob(LegacyType, claim, annotations))
}

// SignBundle attaches a bundle to ref.
func (s Sigstore) SignBundle(t testing.TB, ref, subject, issuer string, p Proofs) {
	i := At(t, ref)
	statement := fmt.Appendf(nil, `{"_type": "https://in-toto.io/Statement/v1", "subject": [{"digest": {"sha256": %q}}],
		"predicateType": "https://sigstore.dev/cosign/sign/v1", "predicate": {}}`, strings.TrimPrefix(i.Digest, "sha256:"))
	signed := must(s.virtual.AttestAtTime(subject, issuer, statement, p.time(), true))
	material := &protobundle.VerificationMaterial{Content: &protobundle.VerificationMaterial_Certificate{
		Certificate: &protocommon.X509Certificate{RawBytes: must(signed.VerificationContent()).Certificate().Raw},
	}}
	if p.Log {
		entry, _, set := s.promise(signed)
		entry.KindVersion = &protorekor.KindVersion{Kind: "intoto", Version: "0.0.2"}
		if !p.NoPromise {
			entry.InclusionPromise = &protorekor.InclusionPromise{SignedEntryTimestamp: set}
		}
		material.TlogEntries = append(material.TlogEntries, entry)
	}
	if p.Timestamp {
		material.TimestampVerificationData = &protobundle.TimestampVerificationData{
			Rfc3161Timestamps: []*protocommon.RFC3161SignedTimestamp{{SignedTimestamp: must(signed.Timestamps())[0]}},
		}
	}
	b := must(bundle.NewBundle(&protobundle.Bundle{MediaType: BundleType, VerificationMaterial: material, Content: &protobundle.Bundle_DsseEnvelope{
		DsseEnvelope: &protodsse.Envelope{
			Payload: statement, PayloadType: "application/vnd.in-toto+json",
			Signatures: []*protodsse.Signature{{Sig: must(signed.SignatureContent()).Signature()}},
		},
	}}))
	i.Attach(BundleType, nil, i.PutBlob(BundleType, must(b.MarshalJSON()), nil))
}
