package yamltext

import (
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// maxAliasBytes bounds what aliases add to a document. The parsers bound the
// number of nodes, but not a long string that is repeated.
const maxAliasBytes = 8 << 20

var (
	anchorName = regexp.MustCompile(`&[\w-]`)
	aliasName  = regexp.MustCompile(`\*[\w-]`)
)

// CheckAliases is [CheckNodeAliases] for text. It leaves syntax errors to the caller's own parser.
func CheckAliases(data []byte) error {
	var root yaml.Node
	if anchorName.Match(data) && aliasName.Match(data) && yaml.Unmarshal(data, &root) == nil {
		return CheckNodeAliases(&root)
	}
	return nil
}

// CheckNodeAliases refuses a document that would grow huge when it is decoded.
func CheckNodeAliases(root *yaml.Node) error {
	var e expansion
	if e.size(root); e.added > maxAliasBytes {
		return fmt.Errorf("its aliases expand past the limit of %d MiB", maxAliasBytes>>20)
	}
	return nil
}

type expansion struct {
	anchored map[*yaml.Node]int
	added    int
}

func (e *expansion) size(n *yaml.Node) int {
	if e.added > maxAliasBytes {
		return 0
	}
	if n.Kind == yaml.AliasNode {
		e.added += e.anchored[n.Alias]
		return e.anchored[n.Alias]
	}
	const nodeBytes = 16
	size := nodeBytes + len(n.Value)
	for _, child := range n.Content {
		size += e.size(child)
	}
	if n.Anchor != "" {
		if e.anchored == nil {
			e.anchored = map[*yaml.Node]int{}
		}
		e.anchored[n] = size
	}
	return size
}
