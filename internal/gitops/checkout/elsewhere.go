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
	isHere, isKnown := map[objects.Key]bool{}, false
	for _, e := range entries {
		if source, ok := e.Object.(*sourcev1.GitRepository); ok && e.Err == nil && i.URL != "" {
			isHere[e.Key] = git.Locate(source.Spec.URL) == git.Locate(i.URL)
			isKnown = isKnown || isHere[e.Key]
		}
	}
	elsewhere := map[objects.Key]bool{}
	for _, e := range entries {
		if a, ok := e.Object.(*autov1.ImageUpdateAutomation); ok && isKnown {
			source := objects.Key{Kind: objects.GitRepository, Namespace: cmp.Or(a.Spec.SourceRef.Namespace, a.Namespace), Name: a.Spec.SourceRef.Name}
			if here, ok := isHere[source]; ok && !here {
				elsewhere[e.Key] = true
			}
		}
	}
	return elsewhere
}
