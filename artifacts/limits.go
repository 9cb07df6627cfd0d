package artifacts

import (
	"cmp"

	"github.com/dustin/go-humanize"

	"github.com/tagtide/tagtide/reason"
)

// Limits bound one artifact. A zero field selects its default.
type Limits struct {
	// DownloadBytes bounds an OCI artifact's blobs, a Git pack or a bucket's
	// objects; 2 GiB.
	DownloadBytes int64
	// UnpackedBytes bounds the sum of the files' sizes; 4 GiB.
	UnpackedBytes int64
	// Files bounds the number of files and directories; 250,000.
	Files int
	// IndexBytes bounds a Helm repository's index; 128 MiB.
	IndexBytes int64
	// ChartBytes bounds a packaged Helm chart; 10 MiB.
	ChartBytes int64
}

// WithDefaults returns l with every zero field filled in.
func (l Limits) WithDefaults() Limits {
	return Limits{
		DownloadBytes: cmp.Or(l.DownloadBytes, 2<<30),
		UnpackedBytes: cmp.Or(l.UnpackedBytes, 4<<30),
		Files:         cmp.Or(l.Files, 250_000),
		IndexBytes:    cmp.Or(l.IndexBytes, 128<<20),
		ChartBytes:    cmp.Or(l.ChartBytes, 10<<20),
	}
}

// byteLimit is one limit on bytes, with the words that refuse what passes it.
type byteLimit struct {
	max        int64
	name, flag string
}

func (l Limits) download() byteLimit {
	return byteLimit{l.WithDefaults().DownloadBytes, "bytes downloaded", "--max-download-bytes"}
}

func (l Limits) unpacked() byteLimit {
	return byteLimit{l.WithDefaults().UnpackedBytes, "bytes unpacked", "--max-unpacked-bytes"}
}

func (l Limits) index() byteLimit {
	return byteLimit{l.WithDefaults().IndexBytes, "index size", "--max-index-bytes"}
}

func (l Limits) chart() byteLimit {
	return byteLimit{l.WithDefaults().ChartBytes, "chart size", "--max-chart-bytes"}
}

func (b byteLimit) refuse(subject string) error {
	limit := humanize.IBytes(uint64(b.max))
	return reason.New(reason.ArtifactTooLarge, "%s exceeds the limit on %s, %s", subject, b.name, limit).
		WithFix("make it smaller, or raise %s", b.flag).Err(nil)
}

// check refuses a size that is past the limit.
func (b byteLimit) check(size int64, subject string) error {
	var used int64
	return b.spend(&used, size, subject)
}

// spend adds size to *used, unless that would pass the limit.
func (b byteLimit) spend(used *int64, size int64, subject string) error {
	if size < 0 || size > b.max-*used {
		return b.refuse(subject)
	}
	*used += size
	return nil
}

func (l Limits) checkFiles(count int, subject string) error {
	if limit := l.WithDefaults().Files; count > limit {
		return reason.New(reason.ArtifactTooLarge, "%s exceeds the limit on file count, %d", subject, limit).
			WithFix("leave files out, or raise --max-files").Err(nil)
	}
	return nil
}

// fileTooLarge refuses a file that is past a limit which no flag sets.
func fileTooLarge(name string, limit int64) error {
	return reason.New(reason.ArtifactTooLarge, "file %q is larger than %d MiB", name, limit>>20).
		WithFix("make it smaller").Err(nil)
}
