package gitops

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/objects"
)

const externalArtifact objects.Kind = "ExternalArtifact"

// artifactCopy is a step of an ArtifactGenerator, from a source to a place in the artifact.
type artifactCopy struct {
	source objects.Key
	// from is a path or a pattern.
	from, to string
}

func (c *collector) noteArtifacts(generator objects.Key, fields map[string]any) {
	var spec struct {
		Sources []struct {
			objects.Key
			Alias string
		}
		Artifacts []struct {
			Name string
			Copy []struct{ From, To string }
		}
	}
	data, err := json.Marshal(fields["spec"])
	if err != nil || json.Unmarshal(data, &spec) != nil {
		return // Those who name its artifacts are skipped, with a notice.
	}
	sources := map[string]objects.Key{}
	for _, source := range spec.Sources {
		source.Namespace = cmp.Or(source.Namespace, generator.Namespace)
		sources["@"+source.Alias] = source.Key
	}
	for _, artifact := range spec.Artifacts {
		g := &guide{}
		for _, step := range artifact.Copy {
			alias, from, _ := strings.Cut(step.From, "/")
			to := path.Clean("/" + strings.TrimPrefix(step.To, "@artifact"))
			if source, ok := sources[alias]; ok {
				g.copies = append(g.copies, artifactCopy{source, from, to})
			}
		}
		c.guides[objects.Key{Kind: externalArtifact, Namespace: generator.Namespace, Name: artifact.Name}] = g
	}
}

// copiesOf returns the steps that make a source, if it is a generated artifact.
func (c *collector) copiesOf(source objects.Key) []artifactCopy {
	if source.Kind != externalArtifact {
		return nil
	}
	if g := c.guide(source); g != nil {
		return g.copies
	}
	return nil
}

// followedCopy returns the index of the last copy of a whole folder that holds dir, or -1.
func followedCopy(copies []artifactCopy, dir string) int {
	for i, step := range slices.Backward(copies) {
		if strings.HasSuffix(step.from, "**") && within(dir, step.to) {
			return i
		}
	}
	return -1
}

// origin returns where a folder inside a copy of a whole folder came from.
func (step artifactCopy) origin(dir string) string {
	return path.Join("/", strings.TrimSuffix(step.from, "**"), strings.TrimPrefix(dir, step.to))
}

// throughArtifact returns the source and path that a generated artifact's path was copied from.
func (c *collector) throughArtifact(source objects.Key, dir string) (objects.Key, string) {
	copies := c.copiesOf(source)
	if i := followedCopy(copies, dir); i >= 0 {
		return copies[i].source, copies[i].origin(dir)
	}
	return source, dir
}

// skipCopies notes what in this repository is copied to a folder of a generated artifact.
func (c *collector) skipCopies(t *tree, artifact objects.Key, dir string, notice Problem) {
	copies := c.copiesOf(artifact)
	followed := followedCopy(copies, dir)
	for i, step := range copies {
		overlaps := within(dir, step.to) || within(step.to, dir)
		switch {
		case !overlaps || !c.mayBeHome(t, step.source):
		case i == followed:
			c.skipPath(t, step.origin(dir), notice)
		default:
			c.skipPath(t, step.from, notice)
		}
	}
}
