package artifacts

import (
	"maps"
	"path"
	"slices"

	"helm.sh/helm/v3/pkg/chart"
)

// setDependencies arranges charts/ so that Helm renders, for each dependency, the
// chart at the same index of chosen.
func (c *looseChart) setDependencies(chosen []*looseChart) error {
	maps.DeleteFunc(c.subcharts, func(_ string, subchart *looseChart) bool {
		return !slices.Contains(chosen, subchart) && c.supersedes(subchart)
	})
	for _, subchart := range chosen {
		c.addSubchart(subchart)
	}
	for i, dep := range c.Metadata.Dependencies {
		if !c.helmFindsOnly(dep, chosen[i]) {
			return c.applyAliases(chosen)
		}
	}
	return nil
}

// supersedes reports whether a dependency takes the place of a subchart that none has chosen.
// Like Helm, it drops an outdated package, but not a directory that is out of range.
func (c *looseChart) supersedes(subchart *looseChart) bool {
	return slices.ContainsFunc(c.Metadata.Dependencies, func(dep *chart.Dependency) bool {
		isOutdatedPackage := subchart.archive != nil && subchart.Name() == dep.Name && dep.Repository != ""
		return isOutdatedPackage || helmMatches(dep, subchart)
	})
}

// helmMatches reports whether Helm may take a subchart for a dependency. It takes any one that matches.
func helmMatches(dep *chart.Dependency, subchart *looseChart) bool {
	return subchart.Name() == dep.Name && inRange(dep.Version, subchart.Metadata.Version)
}

func (c *looseChart) helmFindsOnly(dep *chart.Dependency, chosen *looseChart) bool {
	for _, subchart := range c.subcharts {
		if subchart != chosen && helmMatches(dep, subchart) {
			return false
		}
	}
	// Helm renders a subchart that matches no dependency under its own name.
	renderedAsItIs := dep.Alias == "" && chosen.Name() == dep.Name
	return renderedAsItIs || helmMatches(dep, chosen)
}

// addSubchart puts a chart into charts/ as a directory, unless it is there.
func (c *looseChart) addSubchart(subchart *looseChart) {
	for _, present := range c.subcharts {
		if present == subchart {
			return
		}
	}
	name := subchart.Name() + "-" + subchart.Metadata.Version
	for c.subcharts[name] != nil || isHiddenFromHelm(name) || path.Ext(name) == ".tgz" {
		name = "x" + name + "x"
	}
	c.subcharts[name] = subchart
}

// applyAliases does now what Helm does when it renders: each dependency becomes a
// copy of its chart, with the alias as its name. No two of them then share a name.
func (c *looseChart) applyAliases(chosen []*looseChart) error {
	maps.DeleteFunc(c.subcharts, func(_ string, subchart *looseChart) bool { return slices.Contains(chosen, subchart) })
	var plain []*chart.Dependency
	for i, dep := range c.Metadata.Dependencies {
		edited := *dep
		if dep.Alias != "" {
			edited.Name, edited.Alias = dep.Alias, ""
		}
		plain = append(plain, &edited)
		subchart, err := chosen[i].renamed(edited.Name)
		if err != nil {
			return err
		}
		c.addSubchart(subchart)
	}
	file := chartFile
	if _, ok := c.files[requirementsFile]; ok {
		file = requirementsFile // it overrides Chart.yaml
	}
	return c.editMetadata(file, func(m *chart.Metadata) { m.Dependencies = plain })
}
