package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"helm.sh/helm/v3/pkg/chart"

	"github.com/tagtide/tagtide/reason"
)

// maxDependencies bounds those of a chart and of all the directories among them.
const maxDependencies = 1000

// dependencyResolver does for one build what "helm dependency build" does. Helm's
// own code needs the files on disk, and would link in its Kubernetes client.
//
// It differs from that command in three ways. It goes on into dependencies that
// are directories. It keeps what lies in charts/ if that fits, or if no dependency
// has its name. And where Helm would mix up two charts of one name, each
// dependency gets its own.
type dependencyResolver struct {
	tree     *Tree
	download func(repository, name, version string) ([]byte, error)
	budget   chartBudget
	count    int
	// locals is by path. It holds nil while a chart's own dependencies are being added.
	locals    map[string]*looseChart
	downloads map[requirement]*looseChart
}

// A requirement is what a dependency asks for, with Chart.lock applied.
type requirement struct{ repository, name, versions string }

func (r requirement) isMetBy(c *looseChart) bool {
	return c.Name() == r.name && (r.versions == "" || inRange(r.versions, c.Metadata.Version))
}

// inRange is false if either does not parse, as in Helm.
func inRange(versions, version string) bool {
	constraint, err := semver.NewConstraint(versions)
	if err != nil {
		return false
	}
	parsed, err := semver.NewVersion(version)
	return err == nil && constraint.Check(parsed)
}

func newDependencyResolver(t *Tree, o ChartOptions) *dependencyResolver {
	return &dependencyResolver{
		tree: t, download: o.Download, locals: map[string]*looseChart{}, downloads: map[requirement]*looseChart{},
	}
}

// local returns the chart at a path of the tree, with its dependencies.
func (r *dependencyResolver) local(ctx context.Context, name string) (*looseChart, error) {
	if c, seen := r.locals[name]; seen {
		if c == nil {
			return nil, fmt.Errorf("the chart at '%s' depends on itself", name)
		}
		return c, nil
	}
	c, err := r.tree.loadChart(ctx, name, &r.budget)
	if err != nil {
		return nil, err
	}
	r.locals[name] = nil
	if err := r.complete(ctx, c); err != nil {
		return nil, err
	}
	r.locals[name] = c
	return c, nil
}

// complete gives a directory its dependencies. A package stays as it was published.
func (r *dependencyResolver) complete(ctx context.Context, c *looseChart) error {
	if c.archive != nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(c.subcharts)) {
		if err := r.complete(ctx, c.subcharts[name]); err != nil {
			return err
		}
	}
	r.count += max(len(c.Metadata.Dependencies), len(c.subcharts))
	if r.count > maxDependencies {
		return reason.New(reason.ArtifactTooLarge, "the chart has more than %d dependencies in all", maxDependencies).
			WithFix("split it").Err(nil)
	}
	var chosen []*looseChart
	for i, dep := range c.Metadata.Dependencies {
		subchart, err := r.choose(ctx, c, i)
		if err != nil {
			return reason.New(reason.MissingDependency,
				"dependency '%s' of chart '%s': %v", cmp.Or(dep.Alias, dep.Name), c.Name(), err).Err(err)
		}
		chosen = append(chosen, subchart)
	}
	return c.setDependencies(chosen)
}

// choose returns the chart for a parent's i-th dependency.
func (r *dependencyResolver) choose(ctx context.Context, parent *looseChart, i int) (*looseChart, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	dep := parent.Metadata.Dependencies[i]
	wanted, locked := parent.requirement(i)
	vendored := parent.vendored(wanted, dep.Alias)
	scheme, rest, isURL := strings.Cut(wanted.repository, "://")
	switch {
	case scheme == "file" && isURL:
		return r.chooseLocal(ctx, parent, confined(path.Join(parent.dir, rest)), wanted, vendored)
	case vendored != nil:
		return vendored, nil
	case wanted.repository == "":
		return r.chooseLocal(ctx, parent, path.Join(parent.dir, subchartPrefix, dep.Name), wanted, nil)
	case !isURL || !slices.Contains([]string{"http", "https", "oci"}, scheme):
		return nil, fmt.Errorf("repository %q is not an http, https, oci or file URL", wanted.repository)
	case parent.Lock != nil && !locked:
		return nil, errors.New("the lock file has no version of it that fits; run 'helm dependency update'")
	}
	return r.remote(wanted)
}

// chooseLocal prefers the chart at name to vendored, which may be an old copy of it, or nil.
func (r *dependencyResolver) chooseLocal(
	ctx context.Context, parent *looseChart, name string, wanted requirement, vendored *looseChart,
) (*looseChart, error) {
	if vendored != nil && !r.tree.hasChart(name) {
		return vendored, nil
	}
	c := parent.subcharts[path.Base(name)]
	if c == nil || c.dir != name {
		var err error
		c, err = r.local(ctx, name)
		if err != nil {
			return nil, err
		}
	}
	switch {
	case wanted.isMetBy(c):
		return c, nil
	case vendored != nil:
		return vendored, nil
	case c.Name() != wanted.name:
		return nil, fmt.Errorf("the chart at '%s' is named '%s'; correct the dependency's name", name, c.Name())
	}
	return nil, fmt.Errorf("the chart at '%s' has version %s, which is outside %q",
		name, c.Metadata.Version, wanted.versions)
}

func (r *dependencyResolver) remote(wanted requirement) (*looseChart, error) {
	if c := r.downloads[wanted]; c != nil {
		return c, nil
	}
	if r.download == nil {
		return nil, errors.New("it is remote, and nothing may be downloaded")
	}
	archive, err := r.download(wanted.repository, wanted.name, wanted.versions)
	if err != nil {
		return nil, err
	}
	c, err := loadPackage(archive, &r.budget)
	if err != nil {
		return nil, err
	}
	r.downloads[wanted] = c
	return c, nil
}

// requirement returns what the i-th dependency asks for, and whether the lock file has a version that fits.
func (c *looseChart) requirement(i int) (wanted requirement, locked bool) {
	dep := c.Metadata.Dependencies[i]
	wanted = requirement{repository: dep.Repository, name: dep.Name, versions: dep.Version}
	if c.Lock == nil {
		return wanted, false
	}
	// A lock has no aliases. Only its order tells two dependencies on one chart apart.
	pins := c.Lock.Dependencies
	if len(pins) == len(c.Metadata.Dependencies) {
		pins = slices.Concat(pins[i:], pins[:i])
	}
	for _, pin := range pins {
		if pin != nil && locks(pin, dep) {
			return requirement{repository: pin.Repository, name: pin.Name, versions: pin.Version}, true
		}
	}
	return wanted, false
}

// locks reports whether an entry of a lock file can stand for a dependency.
func locks(pin, dep *chart.Dependency) bool {
	// A lock has the URL of a repository that Chart.yaml knows by a local name.
	byLocalName := strings.HasPrefix(dep.Repository, "@") || strings.HasPrefix(dep.Repository, "alias:")
	sameRepository := strings.TrimRight(pin.Repository, "/") == strings.TrimRight(dep.Repository, "/")
	fits := dep.Version == "" || pin.Version == dep.Version || inRange(dep.Version, pin.Version)
	return pin.Name == dep.Name && fits && (sameRepository || byLocalName)
}

// vendored returns the highest version in charts/ that fits, or nil. It may bear the alias as its name.
func (c *looseChart) vendored(wanted requirement, alias string) *looseChart {
	aliased := requirement{name: alias, versions: wanted.versions}
	var best *looseChart
	for _, name := range slices.Sorted(maps.Keys(c.subcharts)) {
		subchart := c.subcharts[name]
		if !wanted.isMetBy(subchart) && !aliased.isMetBy(subchart) {
			continue
		}
		if best == nil || subchart.version().GreaterThan(best.version()) {
			best = subchart
		}
	}
	return best
}

// version cannot fail, since Helm loads no chart whose version does not parse.
func (c *looseChart) version() *semver.Version { return semver.MustParse(c.Metadata.Version) }
