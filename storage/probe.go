package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/minio/minio-go/v7"
)

// conditions is what a server does with conditional writes.
type conditions struct {
	// honoured: a second create and a stale swap both fail.
	honoured bool
	// exact: so does a swap of an object that is missing.
	exact bool
}

// conditions probes the server once: some accept the headers and ignore them.
func (s *bucket) conditions(ctx context.Context) (conditions, error) {
	if s.probing.Acquire(ctx, 1) != nil {
		return conditions{}, context.Cause(ctx)
	}
	defer s.probing.Release(1)
	if s.probed != nil {
		return *s.probed, nil
	}
	name := temporaryFolder + "/probe-" + rand.Text()
	found, err := s.probe(ctx, name)
	if mayRefuseConditions(err) {
		// If the same write works without its condition, that was what the server refused.
		_, err = s.put(ctx, name, []byte("plain"), minio.PutObjectOptions{})
		_ = s.remove(ctx, name, "") // collection clears what stays
	}
	if err != nil {
		return conditions{}, err
	}
	s.probed = &found
	return found, nil
}

// mayRefuseConditions goes by the code as well as the status, since servers differ in both.
func mayRefuseConditions(err error) bool {
	codes := []string{"InvalidArgument", "InvalidRequest", "NotSupported", "UnsupportedOperation"}
	return errors.Is(err, errors.ErrUnsupported) || slices.Contains(codes, answerIn(err).Code)
}

func (s *bucket) probe(ctx context.Context, name string) (conditions, error) {
	first, err := s.put(ctx, name, []byte("first"), ifVersion(""))
	if err != nil {
		return conditions{}, ignore(err, ErrConflict)
	}
	defer func() { _ = s.remove(ctx, name, "") }() // collection clears what stays
	second, err := s.put(ctx, name, []byte("second"), ifVersion(first))
	if err != nil {
		return conditions{}, ignore(err, ErrConflict)
	}
	for _, wrong := range []string{"", first} {
		if _, err := s.put(ctx, name, []byte("third"), ifVersion(wrong)); !errors.Is(err, ErrConflict) {
			return conditions{}, err
		}
	}
	if err := s.remove(ctx, name, ""); err != nil {
		return conditions{}, err
	}
	_, err = s.put(ctx, name, []byte("fourth"), ifVersion(second))
	if ignore(err, ErrConflict) != nil {
		return conditions{}, err
	}
	return conditions{honoured: true, exact: err != nil}, nil
}
