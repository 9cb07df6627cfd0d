package storage

import (
	"context"
	"errors"
	"slices"
)

// Report is what [Store.Verify] found.
type Report struct {
	Records int   `json:"records"`
	Blobs   int   `json:"blobs"`
	Bytes   int64 `json:"bytes"`
	// Problems is empty for a sound store.
	Problems []Problem `json:"problems"`
}

// Problem is one damaged, missing or unreadable file.
type Problem struct {
	// File is relative to the instance's folder.
	File    string `json:"file"`
	Message string `json:"message"`
	// Records are those that it affects.
	Records []Key `json:"records,omitempty"`
}

// Verify hashes every record and blob in the store itself, bypassing the cache,
// and checks that each blob that a record names is there. It writes nothing
// and may run beside a writer. An error means that it could not finish.
func (s *Store) Verify(ctx context.Context) (Report, error) {
	// Records are read first, as their blobs are written before them.
	records, err := s.readRecords(ctx, everyRecord, true)
	if err != nil {
		return Report{}, s.wrap("verify", err)
	}
	listed, err := s.listBlobs(ctx)
	if err != nil {
		return Report{}, s.wrap("verify", err)
	}
	report := Report{Records: len(records), Blobs: len(listed), Problems: []Problem{}}

	type subject struct {
		Blob
		err error
	}
	var blobs []subject
	users := map[string][]Key{}
	for _, r := range records {
		if r.err != nil {
			report.Problems = append(report.Problems, Problem{r.name, r.err.Error(), []Key{r.key}})
		}
		for _, b := range r.blobs {
			if users[b.Digest] == nil {
				blobs = append(blobs, subject{Blob: b})
			}
			if !slices.Contains(users[b.Digest], r.key) {
				users[b.Digest] = append(users[b.Digest], r.key)
			}
		}
	}
	for _, e := range listed {
		report.Bytes += e.size
		if users[e.blob().Digest] == nil {
			blobs = append(blobs, subject{Blob: e.blob()})
		}
	}

	err = forEach(ctx, blobs, func(ctx context.Context, b *subject) error {
		b.err = b.validate()
		if b.err == nil {
			b.err = s.backend.check(ctx, b.Blob, true)
		}
		return ignore(b.err, ErrNotFound, ErrCorrupt)
	})
	if err != nil {
		return Report{}, s.wrap("verify", err)
	}
	for _, b := range blobs {
		collected := errors.Is(b.err, ErrNotFound) && users[b.Digest] == nil
		if b.err != nil && !collected {
			report.Problems = append(report.Problems, Problem{b.name(), b.err.Error(), users[b.Digest]})
		}
	}
	return report, nil
}
