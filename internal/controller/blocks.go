package controller

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/tagtide/tagtide/api/v1alpha1"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/plan"
	"github.com/tagtide/tagtide/registry"
)

// ImageSubject returns the one name by which Blocks know an image, however it is spelt.
func ImageSubject(image string) (string, error) {
	repository, err := registry.ParseRepository(image)
	if err != nil {
		return "", err
	}
	return repository.String(), nil
}

// ChartSubject does the same for a chart. In a registry, it is that of the chart as an image.
func ChartSubject(repositoryURL, chart string) (string, error) {
	if strings.HasPrefix(repositoryURL, "oci://") {
		return ImageSubject(ChartRepository(repositoryURL, chart))
	}
	u, err := url.Parse(repositoryURL)
	if err != nil || u.Host == "" {
		return "", errors.New("the repository is not an http://, https:// or oci:// URL")
	}
	return strings.ToLower(u.Host) + strings.TrimRight(u.Path, "/") + " " + chart, nil
}

// Blocks converts Block objects.
func Blocks(entries []objects.Entry) plan.Blocks {
	var blocks plan.Blocks
	for _, e := range entries {
		blocks = append(blocks, BlockOf(e))
	}
	return blocks
}

// BlockOf converts one. If it is invalid, it keeps its image or chart where that can
// be read, and covers every path.
func BlockOf(e objects.Entry) plan.Block {
	spec := e.Object.(*v1alpha1.Block).Spec
	b := plan.Block{Name: e.Key.String(), Namespace: e.Key.Namespace, Tag: spec.Tag, Digest: spec.Digest, Reason: spec.Reason}
	var subjectErr, rangeErr error
	switch {
	case spec.Image != "" && spec.Chart == nil:
		b.Subject, subjectErr = ImageSubject(spec.Image)
	case spec.Image == "" && spec.Chart != nil && spec.Chart.Name != "":
		b.Subject, subjectErr = ChartSubject(spec.Chart.Repository, spec.Chart.Name)
		b.Tag = strings.ReplaceAll(b.Tag, "_", "+")
	default:
		subjectErr = errors.New("give it either an image or a chart")
	}
	if spec.Range != "" {
		b.Range, rangeErr = semver.NewConstraint(spec.Range)
	}
	paths, pathsErr := plan.ParsePaths(spec.Paths)
	b.Err = cmp.Or(e.Err, inField("spec", subjectErr), inField("spec.range", rangeErr), inField("spec.paths", pathsErr))
	if b.Err == nil && spec.Tag+spec.Range+spec.Digest == "" {
		b.Err = errors.New("give it a tag, a range or a digest")
	}
	if b.Err == nil {
		b.Paths = paths
	}
	return b
}

func inField(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", field, err)
}
