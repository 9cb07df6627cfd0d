package sources

import (
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/policy"
	"github.com/tagtide/tagtide/registry"
)

// hintPatience is how long a tag is looked for that was announced before it was listed.
const hintPatience = time.Minute

// Pushed wakes the OCIRepositories and HelmCharts that a push could change, and
// returns how many. An empty host is any host. An empty tag is any tag, or a signature.
func (c *Controller) Pushed(host, repository, tag string) int {
	pushed, err := registry.ParseRepository(host + "/" + repository)
	if err != nil && host != "" {
		return 0
	}
	isPushed := func(url string) bool {
		if !strings.HasSuffix(url, path.Base(repository)) { // spares most objects the parsing
			return false
		}
		named, err := ociRepositoryOf(url)
		return err == nil && (named == pushed || host == "" && named.Path() == repository)
	}
	woken := c.wakeAll(objects.OCIRepository, tag, func(obj objects.Object) bool {
		repo := obj.(*sourcev1.OCIRepository)
		ref := ociRef(repo)
		return isPushed(repo.Spec.URL) && (tag == "" || ref.Digest == "" && (ref.SemVer != "" || ref.Tag == tag))
	})
	return woken + c.wakeAll(objects.HelmChart, tag, func(obj objects.Object) bool {
		chart := obj.(*sourcev1.HelmChart)
		repo := helmRepositoryOf(c.opts.Engine, chart)
		return isOCI(repo) && isPushed(strings.TrimRight(repo.Spec.URL, "/")+"/"+chart.Spec.Chart)
	})
}

// GitPushed wakes the GitRepositories at any of urls that follow ref, a full
// reference, and returns how many. An empty ref is any.
func (c *Controller) GitPushed(urls []string, ref string) int {
	var places []string
	for _, url := range urls {
		places = append(places, git.Locate(url))
	}
	return c.wakeAll(objects.GitRepository, "", func(obj objects.Object) bool {
		repo := obj.(*sourcev1.GitRepository)
		return slices.Contains(places, git.Locate(repo.Spec.URL)) && (ref == "" || git.Follows(gitRef(repo), ref))
	})
}

// Announce notes a tag that another replica has heard of. The caller has the object run.
func (c *Controller) Announce(key objects.Key, tag string) { c.hints.note(key, tag) }

// Announced returns the tag that a webhook has lately announced to an object, or "".
func (c *Controller) Announced(key objects.Key) string {
	if tag, at := c.hints.last(key); time.Since(at) < hintPatience {
		return tag
	}
	return ""
}

func (c *Controller) wakeAll(kind objects.Kind, tag string, concerned func(objects.Object) bool) (woken int) {
	for _, entry := range c.opts.Engine.List(kind, "") {
		if entry.Err == nil && !objects.Common(entry.Object).Suspend && concerned(entry.Object) {
			c.hints.note(entry.Key, tag)
			c.opts.Engine.Hint(entry.Key)
			woken++
		}
	}
	return woken
}

// expectHinted has the object run again soon if a hint announced a better tag
// than the one that the registry's list gave.
func (j *job) expectHinted(rule *policy.Policy, chosen string) {
	tag, at := j.hints.last(j.run.Key)
	if waited := time.Since(at); waited < hintPatience && rule.Admits(tag) && rule.Compare(tag, chosen) > 0 {
		j.result.Next = max(waited, 500*time.Millisecond)
	}
}

// hints remembers the tag last announced to each object.
type hints struct {
	mu    sync.Mutex
	byKey map[objects.Key]hint
}

type hint struct {
	tag string
	at  time.Time
}

func (h *hints) note(key objects.Key, tag string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.byKey == nil {
		h.byKey = map[objects.Key]hint{}
	}
	if tag != "" {
		h.byKey[key] = hint{tag, time.Now()}
	}
}

func (h *hints) last(key objects.Key) (tag string, at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.byKey[key].tag, h.byKey[key].at
}

func (h *hints) drop(key objects.Key) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.byKey, key)
}
