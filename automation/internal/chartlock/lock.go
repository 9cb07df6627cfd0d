package chartlock

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

var errLayout = errors.New("it is not laid out as Helm writes it")

// Follow returns a chart's lock file with the versions that changed
// between the two Chart.yaml, and with the digest that "helm dependency build"
// checks. All its other bytes stay. It fails, with a [reason.Reason], if the
// lock does not describe the chart's other dependencies.
func Follow(oldChartYAML, newChartYAML, lock []byte) ([]byte, error) {
	followed, err := follow(oldChartYAML, newChartYAML, lock)
	if err != nil {
		return nil, reason.New(reason.ChartLockStale, "the chart's lock file cannot follow: %v", err).
			WithFix(`run "helm dependency update" and commit the lock file`).Err(err)
	}
	return followed, nil
}

func follow(oldChartYAML, newChartYAML, lock []byte) ([]byte, error) {
	change, err := readChange(oldChartYAML, newChartYAML)
	if err != nil {
		return nil, err
	}
	if len(change.moved()) == 0 {
		return lock, nil
	}
	locked, err := dependencies(lock)
	if err != nil {
		return nil, err
	}
	if len(locked) != len(change.after) {
		return nil, fmt.Errorf("it lists %d dependencies and the chart has %d", len(locked), len(change.after))
	}
	for i, wanted := range change.after {
		// Helm hashes a repository's alias as the address it stands for.
		if strings.HasPrefix(wanted.Repository, "@") || strings.HasPrefix(wanted.Repository, "alias:") {
			wanted.Repository = locked[i].Repository
		}
		if wanted.Version != change.before[i].Version {
			locked[i].Version = wanted.Version
		}
		isSameChart := locked[i].Name == wanted.Name && locked[i].Repository == wanted.Repository
		if !isSameChart || !admits(wanted.Version, locked[i].Version) {
			return nil, fmt.Errorf("its entry for %s is out of date", wanted.Name)
		}
	}
	pair, err := json.Marshal([][]*chart.Dependency{change.after, locked})
	if err != nil {
		return nil, err
	}
	return rewriteLock(lock, locked, fmt.Sprintf("sha256:%x", sha256.Sum256(pair)))
}

func rewriteLock(lock []byte, locked []*chart.Dependency, digest string) ([]byte, error) {
	text, err := yamltext.Parse(lock)
	if err != nil {
		return nil, err
	}
	items := yamltext.Items(text.Docs[0], "dependencies")
	if len(items) != len(locked) {
		return nil, errLayout
	}
	versions := map[*yaml.Node]string{}
	for i, item := range items {
		versions[item] = locked[i].Version
	}
	var edits []yamltext.Edit
	for _, leaf := range text.Leaves {
		value := leaf.Value
		if version, isItem := versions[leaf.Parent]; isItem && leaf.Key() == "version" {
			value = version
		} else if leaf.Parent == text.Docs[0] && leaf.Key() == "digest" {
			value = digest
		}
		if value != leaf.Value {
			start, end := text.Span(leaf.Node)
			edits = append(edits, yamltext.Edit{Start: start, End: end, Text: spell(value, leaf.Style)})
		}
	}
	followed := yamltext.Splice(lock, edits)
	if !lockSays(followed, locked, digest) {
		return nil, errLayout
	}
	return followed, nil
}

func spell(value string, style yaml.Style) string {
	switch {
	case style&yaml.SingleQuotedStyle != 0:
		return `'` + value + `'`
	case style&yaml.DoubleQuotedStyle != 0, yamltext.NeedsQuotes(value):
		return `"` + value + `"`
	}
	return value
}

// lockSays proves an edit by reading the lock as Helm will.
func lockSays(lock []byte, locked []*chart.Dependency, digest string) bool {
	var read chart.Lock
	if decode(lock, &read) != nil {
		return false
	}
	sameVersion := func(a, b *chart.Dependency) bool { return a != nil && a.Version == b.Version }
	return read.Digest == digest && slices.EqualFunc(read.Dependencies, locked, sameVersion)
}
