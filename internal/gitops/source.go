package gitops

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"strings"

	autov1 "github.com/fluxcd/image-automation-controller/api/v1"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/gitops/checkout"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

// bootstrapName is the name and namespace of the source and the Flux
// Kustomization that an installation of Flux starts from.
const bootstrapName = "flux-system"

var bootstrapSource = objects.Key{Kind: objects.GitRepository, Namespace: bootstrapName, Name: bootstrapName}

// home is what the objects say of the repository that holds them.
type home struct {
	// source is that of the cluster's own Flux Kustomization.
	source objects.Key
	// sync is the source that Flux Operator makes, under the key syncKey.
	sync    map[string]any
	syncKey objects.Key
	// assumed holds the sources that are not in Git and were taken to be the checkout.
	assumed []objects.Key
}

// origin returns where the tree's checkout came from, if it is in one.
func (t *tree) origin() checkout.Info {
	if t.checkout == "" {
		return checkout.Info{}
	}
	return checkout.Read(t.checkout)
}

func sourceURL(obj objects.Object) (string, bool) {
	switch source := obj.(type) {
	case *sourcev1.GitRepository:
		return source.Spec.URL, true
	case *sourcev1.OCIRepository:
		return source.Spec.URL, true
	case *sourcev1.Bucket:
		return "s3://" + source.Spec.Endpoint + "/" + source.Spec.BucketName, true
	}
	return "", false
}

// syncOf returns Flux Operator's sync settings from a FluxInstance, or from the
// HelmRelease of the chart that makes one.
func syncOf(kind objects.Kind, fields map[string]any) map[string]any {
	if kind == helmRelease {
		return mapping(fields, "spec", "values", "instance", "sync")
	}
	return mapping(fields, "spec", "sync")
}

func (c *collector) noteSync(owner objects.Key, sync map[string]any) {
	if text(sync, "url") != "" && cmp.Or(text(sync, "kind"), string(objects.GitRepository)) == string(objects.GitRepository) {
		c.home.sync = sync
		c.home.syncKey = objects.Key{Kind: objects.GitRepository, Namespace: owner.Namespace, Name: cmp.Or(text(sync, "name"), owner.Namespace)}
	}
}

// artifactCopy is a step of an ArtifactGenerator, from a folder of a source to
// one of the artifact.
type artifactCopy struct {
	source   objects.Key
	from, to string
}

const externalArtifact objects.Kind = "ExternalArtifact"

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
	for _, artifact := range spec.Artifacts {
		g := &guide{}
		c.guides[objects.Key{Kind: externalArtifact, Namespace: generator.Namespace, Name: artifact.Name}] = g
		for _, step := range artifact.Copy {
			for _, source := range spec.Sources {
				from, ok := strings.CutPrefix(step.From, "@"+source.Alias+"/")
				if from, whole := strings.CutSuffix(from, "**"); ok && whole {
					source.Namespace = cmp.Or(source.Namespace, generator.Namespace)
					g.copies = append(g.copies, artifactCopy{source.Key, from, path.Clean("/" + strings.TrimPrefix(step.To, "@artifact"))})
				}
			}
		}
	}
}

// throughArtifact returns the source and path that a generated artifact's path was copied from.
func (c *collector) throughArtifact(source objects.Key, dir string) (objects.Key, string) {
	if source.Kind != externalArtifact {
		return source, dir
	}
	if g := c.guide(source); g != nil {
		for _, step := range slices.Backward(g.copies) {
			if within(dir, step.to) {
				return step.source, path.Join("/", step.from, strings.TrimPrefix(dir, step.to))
			}
		}
	}
	return source, dir
}

// folderOf returns the folder that an application applies, if it is in this repository.
func (c *collector) folderOf(a *application) (string, bool) {
	if a.isEntrance {
		c.home.source = a.spec.SourceRef
	}
	source, inRepository := c.throughArtifact(a.spec.SourceRef, path.Clean("/"+a.spec.Path))
	ref := a.resolve(a.root, "."+inRepository)
	isOurs, isCertain := c.isHome(a.tree, source)
	switch {
	case isOurs && ref.isDir && (isCertain || ref.path != a.root):
		if c.guide(source) == nil {
			c.home.assumed = append(c.home.assumed, source)
		}
		return ref.path, true
	case isOurs && isCertain:
		why := reason.New(reason.BuildFailed, "%s: spec.path %s is not a folder of this repository", a.key, a.spec.Path)
		c.problem(a.locate([]string{"spec", "path"}), why)
	default:
		c.notice(a.Origin, reason.New(reason.NotFollowed, "%s is skipped: %s is not this repository", a.key, source))
	}
	return "", false
}

// isHome says whether a source is this repository. Where that is not certain, it
// is if the folder is there.
func (c *collector) isHome(t *tree, source objects.Key) (isOurs, isCertain bool) {
	g := c.guide(source)
	switch {
	case source.Kind == externalArtifact:
		return false, true
	case source == c.home.source || source.Name == bootstrapName && (g == nil || source.Namespace == bootstrapName):
		return true, true
	case g == nil || source.Kind != objects.GitRepository:
		return true, false
	}
	known := text(c.home.sync, "url")
	if own := c.guide(cmp.Or(c.home.source, bootstrapSource)); own != nil {
		known = own.url
	}
	place := git.Locate(g.url)
	if known != "" && place == git.Locate(known) {
		return true, true
	}
	if url := t.origin().URL; url != "" && place == git.Locate(url) {
		return true, true
	}
	return known == "", false
}

// assumeCheckout adds the GitRepositories that objects need, and that stand for
// this repository but are not in it.
func (c *collector) assumeCheckout(parts []part) {
	needed := map[objects.Key]*found{}
	for _, f := range c.found {
		key := objects.Key{Kind: objects.GitRepository, Namespace: f.Key.Namespace}
		switch user := f.Object.(type) {
		case *autov1.ImageUpdateAutomation:
			key.Namespace, key.Name = cmp.Or(user.Spec.SourceRef.Namespace, key.Namespace), user.Spec.SourceRef.Name
		case *sourcev1.HelmChart:
			key.Kind, key.Name = objects.Kind(user.Spec.SourceRef.Kind), user.Spec.SourceRef.Name
		}
		isHome := key == c.home.syncKey || key.Name == bootstrapName || slices.Contains(c.home.assumed, key)
		if isHome && key.Kind == objects.GitRepository && c.found[key] == nil && (needed[key] == nil || f.Key.Compare(needed[key].Key) < 0) {
			needed[key] = f // A HelmChart sorts before an automation.
		}
	}
	for key, user := range needed {
		entry := c.checkoutSource(parts, key, user.Origin)
		entry.Passive = user.Key.Kind != objects.HelmChart // Only a chart needs its artifact.
		c.found[key] = &found{Entry: entry}
	}
}

func (c *collector) checkoutSource(parts []part, key objects.Key, origin objects.Origin) objects.Entry {
	spec := map[string]any{"interval": "1m"}
	var url, branch string
	if key == c.home.syncKey {
		url, branch = text(c.home.sync, "url"), strings.TrimPrefix(text(c.home.sync, "ref"), "refs/heads/")
		if secret := text(c.home.sync, "pullSecret"); secret != "" {
			spec["secretRef"] = map[string]any{"name": secret}
		}
		spec["provider"] = c.home.sync["provider"]
	}
	for _, p := range parts {
		if url == "" {
			info := p.origin()
			url, branch = info.URL, info.Branch
		}
	}
	spec["url"], spec["ref"] = url, map[string]any{"branch": branch}
	if strings.HasPrefix(branch, "refs/") {
		spec["ref"] = map[string]any{"name": branch}
	}
	entry := decode(objects.Document{
		Kind: key.Kind, Namespace: key.Namespace,
		Fields: map[string]any{"apiVersion": objects.GVK(key.Kind).GroupVersion().String(), "metadata": map[string]any{"name": key.Name}, "spec": spec},
		Locate: func([]string) objects.Origin { return origin },
	}, nil)
	if entry.Err != nil {
		entry.Err = reason.New(reason.SourceAssumed, "%s is not in the files, and they are in no checkout whose origin is an HTTP or SSH URL", key).
			WithFix("pass the GitRepository with -f").Err(nil)
	} else {
		c.notice(origin, reason.New(reason.SourceAssumed, "%s is not in the files, and is taken to be %s", key, transport.Redact(url)))
	}
	return entry
}
