package artifacts

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/tagtide/tagtide/registry"
)

const (
	// orasDirectory is the annotation of a layer that oras made of a directory.
	orasDirectory = "io.deis.oras.content.unpack"
	// layerHead is enough for the first block of zstd, which cannot be decoded in part.
	layerHead = 160 << 10
)

var archiveSuffixes = []string{".tar", ".tar.gz", ".tgz", ".tar.zst"}

func titleOf(layer registry.Descriptor) string { return layer.Annotations[ocispec.AnnotationTitle] }

func layerName(layer registry.Descriptor) string { return cmp.Or(titleOf(layer), layer.Digest) }

// Unpack returns the files of the artifact's layers. fetch must hand read the
// bytes of a layer, which are read to their end.
//
// A layer with no title is a tar archive, whatever its media type. One with a
// title is a file or a directory, as "oras pull" writes it. But if the first layer
// is a tar archive, which Flux would unpack, every layer that is one is unpacked.
// So is an archive of Flux's own type, wherever it stands.
func (a OCIArtifact) Unpack(
	ctx context.Context, limits Limits, fetch func(layer registry.Descriptor, read func(io.Reader) error) error,
) (*Tree, error) {
	tree := NewTree(limits)
	unpackArchives := len(a.Layers) > 0 && titleOf(a.Layers[0]) == ""
	for i, layer := range a.Layers {
		err := fetch(layer, func(content io.Reader) error {
			r := bufio.NewReaderSize(content, int(min(layer.Size, layerHead))+1)
			u := &unpacker{tree: tree, from: root, to: root, name: layerName(layer)}
			u.origin = fmt.Sprintf("layer %q", u.name)
			if titleOf(layer) == "" || layer.Annotations[orasDirectory] == "true" {
				return u.unpack(ctx, r)
			}
			archive, err := isArchive(titleOf(layer), r)
			if err != nil {
				return err
			}
			if i == 0 {
				unpackArchives = archive
			}
			if archive && (unpackArchives || layer.MediaType == fluxContentType) {
				return u.unpack(ctx, r)
			}
			if err := tree.addFile(ctx, titleOf(layer), node{size: layer.Size, origin: u.origin}, r); err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, r)
			return err
		})
		if err != nil {
			tree.Close()
			return nil, err
		}
	}
	return tree, nil
}

// isArchive goes by the title too, so that a damaged archive does not pass for a file.
func isArchive(title string, r *bufio.Reader) (bool, error) {
	if slices.ContainsFunc(archiveSuffixes, func(suffix string) bool { return strings.HasSuffix(title, suffix) }) {
		return true, nil
	}
	head, err := r.Peek(r.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	return startsArchive(head), nil
}
