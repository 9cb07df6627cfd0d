package registry

import (
	"bufio"
	"io"
)

// ConvertIndexInPieces is ConvertIndex, but cuts wherever it can, so that a short
// input shows what a long one would.
func ConvertIndexInPieces(w io.Writer, r io.Reader) (*Index, error) {
	return readIndex(r, &indexWriter{w: bufio.NewWriter(w)}, 1)
}

// Charts returns every chart's versions.
func (x *Index) Charts() map[string][]ChartVersion { return x.charts }
