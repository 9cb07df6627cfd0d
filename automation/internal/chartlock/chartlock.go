// Package chartlock keeps a Helm chart's lock file in step with edits to its dependencies.
package chartlock

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v3/pkg/chart"
	helmyaml "sigs.k8s.io/yaml"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// Path returns the lock file that Helm keeps beside a Chart.yaml or a
// requirements.yaml. It reports false for any other file.
func Path(file string) (lock string, ok bool) {
	if base := path.Base(file); base != "Chart.yaml" && base != "requirements.yaml" {
		return "", false
	}
	return strings.TrimSuffix(file, ".yaml") + ".lock", true
}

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
	before, oldErr := dependencies(oldChartYAML)
	wanted, newErr := dependencies(newChartYAML)
	if err := errors.Join(oldErr, newErr); err != nil {
		return nil, err
	}
	if slices.EqualFunc(before, wanted, func(a, b *chart.Dependency) bool { return a.Version == b.Version }) {
		return lock, nil
	}
	locked, err := dependencies(lock)
	if err != nil {
		return nil, err
	}
	if len(locked) != len(wanted) || len(before) != len(wanted) {
		return nil, fmt.Errorf("it lists %d dependencies and the chart has %d", len(locked), len(wanted))
	}
	for i, dep := range wanted {
		// Helm hashes a repository's alias as the address it stands for.
		if strings.HasPrefix(dep.Repository, "@") || strings.HasPrefix(dep.Repository, "alias:") {
			dep.Repository = locked[i].Repository
		}
		if dep.Version != before[i].Version {
			locked[i].Version = dep.Version
		}
		if !satisfies(locked[i], dep) {
			return nil, fmt.Errorf("its entry for %s is out of date", dep.Name)
		}
	}
	pair, err := json.Marshal([][]*chart.Dependency{wanted, locked})
	if err != nil {
		return nil, err
	}
	return rewriteLock(lock, locked, fmt.Sprintf("sha256:%x", sha256.Sum256(pair)))
}

// dependencies decodes the list as Helm does, since the digest depends on it.
func dependencies(data []byte) ([]*chart.Dependency, error) {
	var file struct {
		Dependencies []*chart.Dependency `json:"dependencies"`
	}
	if err := helmyaml.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	for _, dep := range file.Dependencies {
		if err := dep.Validate(); err != nil {
			return nil, err
		}
	}
	return file.Dependencies, nil
}

func satisfies(locked, dep *chart.Dependency) bool {
	if locked.Name != dep.Name || locked.Repository != dep.Repository {
		return false
	}
	constraint, rangeErr := semver.NewConstraint(dep.Version)
	version, versionErr := semver.NewVersion(locked.Version)
	return locked.Version == dep.Version || rangeErr == nil && versionErr == nil && constraint.Check(version)
}

func rewriteLock(lock []byte, locked []*chart.Dependency, digest string) ([]byte, error) {
	text, err := yamltext.Parse(lock)
	if err != nil {
		return nil, err
	}
	entries := yamltext.Items(text.Docs[0], "dependencies")
	var edits []yamltext.Edit
	for _, leaf := range text.Leaves {
		value := leaf.Value
		if i := slices.Index(entries, leaf.Parent); i >= 0 && i < len(locked) && leaf.Key() == "version" {
			value = locked[i].Version
		} else if leaf.Parent == text.Docs[0] && leaf.Key() == "digest" {
			value = digest
		}
		if value != leaf.Value {
			start, end := text.Span(leaf.Node)
			if leaf.Style&yaml.SingleQuotedStyle != 0 {
				value = `'` + value + `'`
			} else if leaf.Style&yaml.DoubleQuotedStyle != 0 || yamltext.NeedsQuotes(value) {
				value = `"` + value + `"`
			}
			edits = append(edits, yamltext.Edit{Start: start, End: end, Text: value})
		}
	}
	followed := yamltext.Splice(lock, edits)

	var proof chart.Lock
	err = helmyaml.Unmarshal(followed, &proof)
	same := func(a, b *chart.Dependency) bool { return a != nil && a.Version == b.Version }
	if err != nil || proof.Digest != digest || !slices.EqualFunc(proof.Dependencies, locked, same) {
		return nil, errors.New("it is not laid out as Helm writes it")
	}
	return followed, nil
}
