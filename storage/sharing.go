package storage

import (
	"context"
	"os"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// shareFor is how long one write of a blob stands for later ones. It is short,
// because another process's collector goes by the time of the last write.
const shareFor = time.Minute

// sharing is a backend that does not write again a blob that it has just written,
// and that is still sound. Many artifacts have the same config, or the same layer.
type sharing struct {
	backend
	written *lru.Cache[Blob, time.Time]
}

func newSharing(b backend) sharing {
	written, _ := lru.New[Blob, time.Time](1024) // it fails only for a size below one
	return sharing{b, written}
}

func (s sharing) publish(ctx context.Context, spooled *os.File, b Blob) error {
	if at, ok := s.written.Get(b); ok && time.Since(at) < shareFor && s.check(ctx, b, false) == nil {
		return nil
	}
	s.written.Remove(b) // a write that fails may leave a copy that is not durable
	began := time.Now()
	if err := s.backend.publish(ctx, spooled, b); err != nil {
		return err
	}
	s.written.Add(b, began)
	return nil
}
