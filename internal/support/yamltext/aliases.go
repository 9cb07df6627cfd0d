package yamltext

import (
	"errors"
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

// CheckAliases is [CheckSize] and then [CheckNodeAliases], for text that is about to be
// decoded. It leaves syntax errors to the caller's own parser.
func CheckAliases(data []byte) error {
	if err := CheckSize(data); err != nil {
		return err
	}
	mayHaveAliases := anchorName.Match(data) && aliasName.Match(data)
	var root yaml.Node
	if mayHaveAliases && yaml.Unmarshal(data, &root) == nil {
		return CheckNodeAliases(&root)
	}
	return nil
}

// CheckNodeAliases refuses a document that would grow huge, or endless, when it is decoded.
func CheckNodeAliases(root *yaml.Node) error {
	var e expansion
	e.size(root)
	switch {
	case e.added > maxAliasBytes:
		return fmt.Errorf("its aliases expand past the limit of %d MiB", maxAliasBytes>>20)
	case e.isEndless:
		return errors.New("an alias stands inside the value that it names")
	}
	return nil
}

type expansion struct {
	// anchored holds the size of each anchored node that has been read to its end.
	anchored  map[*yaml.Node]int
	added     int
	isEndless bool
}

func (e *expansion) size(n *yaml.Node) int {
	if e.added > maxAliasBytes {
		return 0
	}
	if n.Kind == yaml.AliasNode {
		size, hasEnded := e.anchored[n.Alias]
		if !hasEnded {
			e.isEndless = true
		}
		e.added += size
		return size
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
