package storage

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// isPlausible judges a header that has no check, as the first release wrote it.
// Such a line has one spelling, and in a record of artifacts the data, which the
// digest covers, says which blobs it must name.
func (h header) isPlausible(name string, line, data []byte) bool {
	spelling, err := json.Marshal(h)
	if err != nil || !bytes.Equal(spelling, line) {
		return false
	}
	key, _ := parseKey(name)
	var record uncheckedArtifacts
	if key.Part != "artifacts" || json.Unmarshal(data, &record) != nil || record.Versions == nil {
		return true
	}
	return maps.Equal(blobSet(h.Blobs), blobSet(record.blobs()))
}

// uncheckedArtifacts is where the first release's records of artifacts mention
// blobs. No release writes them without a check, so this never changes.
type uncheckedArtifacts struct {
	Versions []struct {
		Blob      Blob
		Chart     struct{ Archive, Provenance Blob }
		Manifests []struct {
			Blob
			Blobs  []Blob
			Inline map[string][]byte
		}
	}
}

func (r uncheckedArtifacts) blobs() []Blob {
	var blobs []Blob
	for _, v := range r.Versions {
		blobs = append(blobs, v.Blob, v.Chart.Archive, v.Chart.Provenance)
		for _, m := range v.Manifests {
			isInline := func(b Blob) bool { return m.Inline[b.Digest] != nil }
			blobs = append(blobs, slices.DeleteFunc(append(m.Blobs, m.Blob), isInline)...)
		}
	}
	return blobs
}

func blobSet(blobs []Blob) map[Blob]bool {
	set := map[Blob]bool{}
	for _, b := range blobs {
		set[b] = true
	}
	delete(set, Blob{})
	return set
}
