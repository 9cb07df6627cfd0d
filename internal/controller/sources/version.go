package sources

import (
	"encoding/json"
	"time"

	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/registry"
	"github.com/tagtide/tagtide/verify"
)

// storedVersion is an entry of a record, with its notes decoded.
type storedVersion struct {
	catalog.Version
	notes
}

// notes is what a later run, or another process, needs in order to report a
// version without fetching it again.
type notes struct {
	// Since is when the version last became current.
	Since time.Time `json:"since"`
	// Reason and Message are those of Ready. Event announces the version, and
	// Signature is the message of SourceVerified.
	Reason    string `json:"reason,omitempty"`
	Message   string `json:"message,omitempty"`
	Event     string `json:"event,omitempty"`
	Signature string `json:"signature,omitempty"`

	// Packing is the value that [packing] had when it was built, and LeftOut is what it lacks.
	Packing int                  `json:"packing,omitempty"`
	LeftOut []artifacts.Omission `json:"leftOut,omitempty"`

	// Index makes a HelmRepository's next request conditional.
	Index registry.IndexStamp `json:"index,omitzero"`
	// ChartName and ValuesFiles go into a HelmChart's status. Source fingerprints
	// the Git or bucket artifact in which it was last found unchanged.
	ChartName   string   `json:"chartName,omitempty"`
	ValuesFiles []string `json:"valuesFiles,omitempty"`
	Source      string   `json:"source,omitempty"`

	// Pick is the version of a registry or a Helm repository that it was made of, and
	// Dependencies are those that were downloaded for a chart directory.
	Pick         pick   `json:"pick,omitzero"`
	Dependencies []pick `json:"dependencies,omitempty"`
	// Recipe fingerprints the settings that shaped a chart's content.
	Recipe string `json:"recipe,omitempty"`

	// Adopted is set on a version that was copied from another controller.
	Adopted *adoption `json:"adopted,omitempty"`
}

func decode(stored *catalog.Version) *storedVersion {
	if stored == nil {
		return nil
	}
	v := &storedVersion{Version: *stored}
	if json.Unmarshal(stored.Notes, &v.notes) != nil {
		v.Inputs = "" // so it is built again
	}
	return v
}

func (v *storedVersion) encode() catalog.Version {
	stored := v.Version
	stored.Notes, _ = json.Marshal(v.notes) // plain data always encodes
	return stored
}

// fingerprint identifies some plain values.
func fingerprint(values ...any) string {
	data, _ := json.Marshal(values) // plain data always encodes
	return digest.FromBytes(data).Encoded()[:32]
}

// verifierIDs fingerprints trust material.
func verifierIDs(verifiers ...*verify.Verifier) (ids []string) {
	for _, v := range verifiers {
		if v != nil {
			ids = append(ids, v.ID())
		}
	}
	return ids
}

func duration(d *metav1.Duration) time.Duration {
	if d == nil {
		return 0
	}
	return d.Duration
}
