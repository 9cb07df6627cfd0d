package check

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/support/nearest"
	"github.com/tagtide/tagtide/reason"
)

// maxCompared keeps thousands of broken references from costing their square. Past it, none gets a suggestion.
const maxCompared = 200_000

func (c *checker) noteName(key objects.Key) {
	anywhere := objects.Key{Kind: key.Kind, Name: key.Name}
	if _, ok := c.namesakes[anywhere]; !ok {
		c.namesakes[anywhere] = key
		c.names[key.Kind] = append(c.names[key.Kind], key.Name)
	}
}

// need returns the object that a field names, and reports it if there is none.
func (c *checker) need(field string, kind objects.Kind, namespace, name string) (objects.Entry, bool) {
	key := objects.Key{Kind: kind, Namespace: cmp.Or(namespace, c.entry.Key.Namespace), Name: name}
	if entry, ok := c.entries[key]; ok {
		return entry, entry.Err == nil
	}
	why := reason.New(reason.BrokenReference, "%s names %s, which is not in the files", field, key).
		WithFix("add it, or correct the name")
	// The source of a HelmRelease's chart is often another team's.
	isOfRelease := c.entry.Object.GetLabels()[gitops.ReleaseLabel] != ""
	meant, isSlip := c.meantBy(key)
	switch {
	case isSlip:
		c.report(Error, why.WithFix("did you mean %s/%s?", meant.Namespace, meant.Name))
	case isOfRelease && c.isPartial:
		c.report(Warning, why)
	default:
		c.report(Error, why)
	}
	return objects.Entry{}, false
}

// meantBy returns the object of the same kind whose name is the same or nearly so.
func (c *checker) meantBy(key objects.Key) (objects.Key, bool) {
	if namesake, ok := c.namesakes[objects.Key{Kind: key.Kind, Name: key.Name}]; ok {
		return namesake, true
	}
	if c.compared > maxCompared {
		return objects.Key{}, false
	}
	c.compared += len(c.names[key.Kind])
	name, isClose := nearest.Close(key.Name, c.names[key.Kind]...)
	return c.namesakes[objects.Key{Kind: key.Kind, Name: name}], isClose
}

// checkSecrets looks at the Secrets that the fields below a path name. Most are
// never in Git, so their absence counts only where nothing can stand in: for keys.
func (c *checker) checkSecrets(ctx context.Context, path string, value any) {
	fields, _ := value.(map[string]any)
	for key, child := range fields {
		c.checkSecrets(ctx, path+"."+key, child)
	}
	name, _ := fields["name"].(string)
	if name == "" || !strings.HasSuffix(strings.ToLower(path), "secretref") {
		return
	}
	_, err := c.set.Secret(ctx, c.entry.Key.Namespace, name)
	why := reason.New(reason.BrokenReference, "%s: %v", path, err)
	switch {
	case err == nil:
	case !errors.Is(err, objects.ErrNotFound) && !errors.Is(err, objects.ErrEncrypted):
		c.report(Error, why)
	case strings.Contains(path, ".verify.") || strings.Contains(path, ".signingKey."):
		c.report(Warning, why.WithFix("outside a cluster, pass it with -f"))
	}
}
