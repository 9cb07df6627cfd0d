package storage

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// noteTwins finds copies among records that do not name their file. No two
// writes have the same bytes, but nothing says which of two twins is the copy.
func (s *Store) noteTwins(ctx context.Context, records []found) error {
	byVersion := map[string]*found{}
	for i := range records {
		r := &records[i]
		if r.isUnreadable() {
			continue
		}
		twin := byVersion[r.version]
		byVersion[r.version] = r
		if twin == nil {
			continue
		}
		// A bucket's versions need not come from the bytes.
		ours, _, ourErr := s.backend.read(ctx, r.name)
		theirs, _, theirErr := s.backend.read(ctx, twin.name)
		if err := errors.Join(ignore(ourErr, ErrNotFound), ignore(theirErr, ErrNotFound)); err != nil {
			return err
		}
		if len(ours) > 0 && bytes.Equal(ours, theirs) {
			const either = "%w: it is a copy of %s, or that is a copy of it"
			r.err = fmt.Errorf(either, ErrCorrupt, twin.name)
			twin.err = fmt.Errorf(either, ErrCorrupt, r.name)
		}
	}
	return nil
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
