package scaffold

import (
	"path"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// warnings lists what could surprise someone who commits the new markers.
func (s *surveyor) warnings(marked []Mark) []Note {
	notes := s.renovateWarnings(marked)
	if i := slices.IndexFunc(s.settings, func(c *setting) bool { return c.used }); i >= 0 {
		notes = append(notes, Note{s.settings[i].origin,
			reason.New(reason.OtherUpdater, "Argo CD Image Updater still updates these images, and can drop markers from the files it rewrites").
				WithFix("remove its settings for the images that now have markers")})
	}
	rootIsListed := slices.ContainsFunc([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, s.exists)
	s.eachDocument(func(f *file, doc *yaml.Node) {
		if !rootIsListed && deploysRoot(doc) {
			notes = append(notes, Note{f.originOf(doc),
				reason.New(reason.RootIsDeployed, "if its source is this repository, this %s applies every folder, %s too", identity(doc)[0], objectsFolder).
					WithFix("exclude that folder with .sourceignore or directory.exclude, unless the cluster knows its kinds")})
		}
	})
	return notes
}

func deploysRoot(doc *yaml.Node) bool {
	if isApplication(doc) {
		return slices.ContainsFunc(sourcesOf(doc), func(source *yaml.Node) bool {
			return path.Join(".", yamltext.String(source, "path")) == "." && yamltext.String(source, "directory", "recurse") == "true"
		})
	}
	return identity(doc)[0] == "Kustomization" && yamltext.String(doc, "spec", "sourceRef", "kind") == "GitRepository" &&
		path.Join(".", yamltext.String(doc, "spec", "path")) == "."
}
