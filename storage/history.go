package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

// A versioned bucket keeps what is overwritten or deleted, and hides a deleted
// object behind a marker. This file calls both history, and removes it: a lease
// alone would leave 28,800 versions a day, and MinIO refuses writes at 50,000.

const (
	// historyPerWrite and historyPatience bound what one write spends on its
	// file's history, so that a lease with a long one is still renewed in time.
	historyPerWrite = 100
	historyPatience = 2 * time.Second
	// historyPerSweep bounds what a sweep lists. The next sweep takes the rest.
	historyPerSweep = 100_000
	// nullVersion is that of an object written while versioning was off. A write
	// may reuse it.
	nullVersion = "null"
)

// history is what a bucket keeps of one file besides its present content.
type history struct {
	name   string
	hidden []minio.ObjectInfo
	// marker is set if the file is deleted, and hidden holds all its other versions.
	marker *minio.ObjectInfo
}

// noteVersion learns from a write's answer whether the bucket is versioned.
func (s *bucket) noteVersion(id string) {
	if id != "" {
		s.versioned.Store(true)
	}
}

// tidy removes the history that a write or a deletion has just left. The write
// itself has succeeded, so what fails here is left to the sweep, which reports it.
func (s *bucket) tidy(ctx context.Context, name string) {
	if !s.versioned.Load() || s.historyRefused.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, historyPatience)
	defer cancel()
	if err := s.dropHistoryOf(ctx, name); isRefusal(err) {
		s.historyRefused.Store(true)
	}
}

// withRoom runs a write or a deletion, and again if the file's history is what stopped it.
func (s *bucket) withRoom(ctx context.Context, name string, change func() error) error {
	err := change()
	if answerIn(err).Code != "MaxVersionsExceeded" {
		return err
	}
	s.versioned.Store(true)
	if dropErr := s.dropHistoryOf(ctx, name); dropErr != nil {
		return fmt.Errorf("%w; %w", err, dropErr)
	}
	return change()
}

func (s *bucket) dropHistoryOf(ctx context.Context, name string) error {
	histories, err := s.listHistories(ctx, name, historyPerWrite)
	// The file's name may be the start of others, and sorts before them.
	if err != nil || len(histories) == 0 || histories[0].name != name {
		return err
	}
	return s.dropHistory(ctx, histories[0])
}

// listHistories looks at up to limit versions of the files whose names start with prefix.
func (s *bucket) listHistories(ctx context.Context, prefix string, limit int) ([]history, error) {
	var versions []minio.ObjectInfo
	o := minio.ListObjectsOptions{Prefix: s.prefix + prefix, Recursive: true, WithVersions: true}
	o.MaxKeys = min(limit, 1000)
	err := call(ctx, func(ctx context.Context, dog watchdog) error {
		for info := range s.client.ListObjectsIter(ctx, s.name, o) {
			if info.Err != nil {
				return info.Err
			}
			dog.timer.Reset(patience)
			versions = append(versions, info)
			if len(versions) == limit {
				break
			}
		}
		return ctx.Err() // the iterator ends without an error when it is cancelled
	})
	if err != nil {
		return nil, historyError(err)
	}

	// A page may list its delete markers apart from its versions.
	slices.SortStableFunc(versions, func(a, b minio.ObjectInfo) int { return strings.Compare(a.Key, b.Key) })
	var histories []history
	for _, v := range versions {
		name := strings.TrimPrefix(v.Key, s.prefix)
		if len(histories) == 0 || histories[len(histories)-1].name != name {
			histories = append(histories, history{name: name})
		}
		h := &histories[len(histories)-1]
		if !v.IsLatest {
			h.hidden = append(h.hidden, v)
		} else if v.IsDeleteMarker && v.VersionID != nullVersion {
			h.marker = &v
		}
	}
	if len(versions) == limit {
		histories[len(histories)-1].marker = nil // it may hide more than was listed
	}
	return slices.DeleteFunc(histories, func(h history) bool { return len(h.hidden) == 0 && h.marker == nil }), nil
}

// dropHistory removes the marker last, or an old version would come back to life.
func (s *bucket) dropHistory(ctx context.Context, h history) error {
	for batch := range slices.Chunk(h.hidden, historyPerWrite) {
		if err := s.dropVersions(ctx, batch); err != nil {
			return err
		}
	}
	if h.marker == nil {
		return nil
	}
	return s.dropVersions(ctx, []minio.ObjectInfo{*h.marker})
}

func (s *bucket) dropVersions(ctx context.Context, versions []minio.ObjectInfo) error {
	return historyError(call(ctx, func(ctx context.Context, _ watchdog) error {
		if len(versions) == 1 {
			only := versions[0]
			return s.client.RemoveObject(ctx, s.name, only.Key, minio.RemoveObjectOptions{VersionID: only.VersionID})
		}
		all := slices.Values(versions)
		results, err := s.client.RemoveObjectsWithIter(ctx, s.name, all, minio.RemoveObjectsOptions{})
		if err != nil {
			return err
		}
		for result := range results {
			if result.Err != nil {
				return result.Err
			}
		}
		return ctx.Err()
	}))
}

// oldHistories returns the histories that writes have left, whoever made them.
func (s *bucket) oldHistories(ctx context.Context) ([]leftover, error) {
	if !s.versioned.Load() {
		return nil, nil
	}
	s.historyRefused.Store(false) // the rights may have been granted since
	histories, err := s.listHistories(ctx, "", historyPerSweep)
	var found []leftover
	for _, h := range histories {
		if isOurs(h.name) {
			found = append(found, leftover{h.name + " (old versions)", func() error { return s.dropHistory(ctx, h) }})
		}
	}
	return found, ignore(err, errors.ErrUnsupported)
}

// isOurs tells the store's files from others in its folder.
func isOurs(name string) bool {
	_, isRecord := parseKey(name)
	return isRecord && strings.HasPrefix(name, recordFolder+"/") ||
		fileInfo{name: name}.isBlob() ||
		strings.HasPrefix(name, temporaryFolder+"/") ||
		slices.Contains([]string{leaseName, marksName, recordMarksName}, name)
}

func isRefusal(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || answerIn(err).Code == minio.AccessDenied
}

func historyError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("old versions pile up in this versioned bucket: %w; "+
		"grant s3:ListBucketVersions and s3:DeleteObjectVersion, or suspend versioning", err)
}
