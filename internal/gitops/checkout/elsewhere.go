package checkout

import (
	"cmp"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
)

// Elsewhere returns the automations among entries that write to another
// repository than the checkout's. If no GitRepository has its origin, as in a
// fork or behind an SSH alias, any of them may be it, and none is returned.
func (i Info) Elsewhere(entries []objects.Entry) map[objects.Key]bool {
	if i.URL == "" {
		return nil
	}
	// isAbroad has each valid GitRepository.
	isAbroad := map[objects.Key]bool{}
	hasOrigin := false
	for _, e := range entries {
		if source, ok := e.Object.(*sourcev1.GitRepository); ok && e.Err == nil {
			isOrigin := git.Locate(source.Spec.URL) == git.Locate(i.URL)
			isAbroad[e.Key] = !isOrigin
			hasOrigin = hasOrigin || isOrigin
		}
	}
	if !hasOrigin {
		return nil
	}
	elsewhere := map[objects.Key]bool{}
	for _, e := range entries {
		a, ok := e.Object.(*autov1.ImageUpdateAutomation)
		if !ok {
			continue
		}
		namespace := cmp.Or(a.Spec.SourceRef.Namespace, a.Namespace)
		if isAbroad[objects.Key{Kind: objects.GitRepository, Namespace: namespace, Name: a.Spec.SourceRef.Name}] {
			elsewhere[e.Key] = true
		}
	}
	return elsewhere
}
