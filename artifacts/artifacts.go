// Package artifacts pushes a directory to an OCI registry in the layout of "flux
// push artifact", and pulls an artifact into a directory.
//
// Equal files pack to equal bytes. What is pulled is checked against its digest
// and held to [Limits], and no path in it can leave the directory. Such refusals
// carry a [reason.Reason].
package artifacts

import (
	"io"

	"github.com/tagtide/tagtide/internal/fetch"
	"github.com/tagtide/tagtide/registry"
)

// ParseReference splits "[oci://]host/path[:tag][@digest]". The reference is the
// digest if there is one, else the tag, else empty.
func ParseReference(location string) (repository registry.Repository, reference string, err error) {
	return fetch.ParseReference(location)
}

// Limits bound one artifact. A zero field selects its default.
type Limits struct {
	// DownloadBytes bounds its blobs, as the registry holds them; 2 GiB.
	DownloadBytes int64
	// UnpackedBytes bounds the sum of its files' sizes; 4 GiB.
	UnpackedBytes int64
	// Files bounds the number of its files and directories; 250,000.
	Files int
}

func (l Limits) all() fetch.Limits {
	return fetch.Limits{DownloadBytes: l.DownloadBytes, UnpackedBytes: l.UnpackedBytes, Files: l.Files}
}

// watched reports how much of a layer has been read, if report is set.
type watched struct {
	io.Reader
	done, total int64
	report      func(done, total int64)
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if w.done += int64(n); w.report != nil {
		w.report(w.done, w.total)
	}
	return n, err
}
