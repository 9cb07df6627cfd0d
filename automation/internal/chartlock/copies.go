package chartlock

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/tagtide/tagtide/reason"
)

// maxPackageBytes is how much of a package Helm unpacks.
const maxPackageBytes = 100 << 20

// packageName captures the chart and the version in a name such as cache-1.0.0.tgz.
var packageName = regexp.MustCompile(`^(.+?)(?:-(v?[0-9]+\.[0-9]+\.[0-9]+.*?))?(?:\.tgz)?$`)

// localCopy is a chart that lies in the repository, packed or not.
type localCopy struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	path    string
}

type copiesByName map[string][]localCopy

// serves reports whether Helm takes this copy for a dependency.
func (c localCopy) serves(dependency *chart.Dependency) bool {
	return c.Name == dependency.Name && admits(dependency.Version, c.Version)
}

func admits(versionRange, version string) bool {
	if versionRange == version {
		return true
	}
	constraint, rangeErr := semver.NewConstraint(versionRange)
	parsed, versionErr := semver.NewVersion(version)
	return rangeErr == nil && versionErr == nil && constraint.Check(parsed)
}

// partedFromCopies returns, by index, the dependencies that cannot move because
// the chart in folder would then not be what it says.
func (c change) partedFromCopies(tree Tree, folder string, vendored copiesByName) (map[int]reason.Reason, error) {
	parted := map[int]reason.Reason{}
	for _, i := range c.moved() {
		wanted := c.after[i]
		if left, isLeft := c.leftBehind(i, vendored[wanted.Name]); isLeft {
			parted[i] = reason.New(reason.ChartVendored, "Helm would go on rendering %s, which is not %s %s",
				left.path, wanted.Name, wanted.Version).
				WithFix(`replace it with that version, or remove it and have "helm dependency build" fetch it`)
			continue
		}
		source, err := sourceCopy(tree, folder, wanted)
		if err != nil {
			return nil, err
		}
		if source.Name != "" && !source.serves(wanted) {
			parted[i] = reason.New(reason.ChartVendored, "the dependency comes from %s, which is not %s %s",
				source.path, wanted.Name, wanted.Version).
				WithFix("raise the version of that chart, or remove the marker")
		}
	}
	return parted, nil
}

// leftBehind returns a copy that does not follow dependency i. Helm renders a copy
// that serves no dependency under the chart's own name, with no alias or condition,
// and leaves out a dependency that has lost its copy to another.
func (c change) leftBehind(i int, copies []localCopy) (localCopy, bool) {
	isServed := slices.ContainsFunc(copies, func(local localCopy) bool { return local.serves(c.after[i]) })
	for _, local := range copies {
		isStray := !slices.ContainsFunc(c.after, local.serves)
		isLost := local.serves(c.before[i]) && !isServed
		if isStray || isLost {
			return local, true
		}
	}
	return localCopy{}, false
}

// vendoredCopies returns the charts in a charts/ folder.
func vendoredCopies(tree Tree, folder string) (copiesByName, error) {
	names, err := tree.List(folder)
	if err != nil {
		return nil, err
	}
	copies := copiesByName{}
	for _, name := range names {
		isIgnored := strings.HasPrefix(name, "_") || strings.HasPrefix(name, ".") || path.Ext(name) == ".prov"
		if isIgnored {
			continue
		}
		read := readUnpacked
		if path.Ext(name) == ".tgz" {
			read = readPackage
		}
		local, err := read(tree, path.Join(folder, name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		// Of a link, a submodule or a Git LFS pointer, only the name is known.
		if match := packageName.FindStringSubmatch(name); local.Name == "" && match != nil {
			local.Name, local.Version = match[1], match[2]
		}
		local.path = path.Join(folder, name)
		copies[local.Name] = append(copies[local.Name], local)
	}
	return copies, nil
}

// sourceCopy returns the chart that a file:// dependency names. It has no name if the tree does not hold it.
func sourceCopy(tree Tree, folder string, dependency *chart.Dependency) (localCopy, error) {
	relative, isLocal := strings.CutPrefix(dependency.Repository, "file://")
	source := path.Join(folder, relative)
	if !isLocal || path.IsAbs(relative) || !fs.ValidPath(source) {
		return localCopy{}, nil
	}
	local, err := readUnpacked(tree, source)
	if errors.Is(err, fs.ErrNotExist) {
		return localCopy{}, nil
	}
	local.path = source
	return local, err
}

func readUnpacked(tree Tree, folder string) (localCopy, error) {
	data, err := readMetadata(tree, path.Join(folder, "Chart.yaml"))
	return copyOf(data), err
}

func readPackage(tree Tree, name string) (localCopy, error) {
	file, err := tree.Open(name)
	if err != nil {
		return localCopy{}, err
	}
	defer file.Close()
	return copyOf(packedMetadata(file)), nil
}

// packedMetadata returns the Chart.yaml in a package, or nothing if it is no package.
func packedMetadata(packed io.Reader) []byte {
	unzipped, err := gzip.NewReader(packed)
	if err != nil {
		return nil
	}
	archive := tar.NewReader(io.LimitReader(unzipped, maxPackageBytes))
	for {
		header, err := archive.Next()
		if err != nil {
			return nil
		}
		if _, inner, _ := strings.Cut(header.Name, "/"); inner != "Chart.yaml" {
			continue
		}
		data, err := io.ReadAll(io.LimitReader(archive, maxMetadataBytes+1))
		if err != nil {
			return nil
		}
		return data
	}
}

// copyOf reads a Chart.yaml. The copy has no name if that fails.
func copyOf(chartYAML []byte) localCopy {
	var local localCopy
	if decode(chartYAML, &local) != nil {
		return localCopy{}
	}
	return local
}
