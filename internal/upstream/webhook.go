package upstream

import (
	"iter"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/git"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/registry"
)

// Event is a webhook's word that something was pushed.
type Event struct {
	// host and path name a repository in a registry. The host may be empty.
	host, path string
	// gitLocations name a Git repository, as [git.Locate] does.
	gitLocations []string
	// pushed is a tag or a full Git reference. Empty is any.
	pushed string
}

// RegistryPush returns the event of a push to a registry. Host and tag may be empty.
func RegistryPush(host, repository, tag string) Event {
	e := Event{host: strings.ToLower(host), path: strings.ToLower(strings.Trim(repository, "/")), pushed: tag}
	// Docker Hub has several names.
	if r, err := registry.ParseRepository(e.host + "/" + e.path); err == nil && strings.HasSuffix(e.host, "docker.io") {
		e.host = r.Host()
	}
	return e
}

// GitPush returns the event of a push to a full reference of the repository with these URLs.
func GitPush(urls []string, ref string) Event {
	e := Event{pushed: ref}
	for _, url := range urls {
		e.gitLocations = append(e.gitLocations, git.Locate(url))
	}
	slices.Sort(e.gitLocations)
	e.gitLocations = slices.Compact(e.gitLocations)
	return e
}

// Tag returns the tag that was pushed to a registry, if the event names one.
func (e Event) Tag() string {
	if e.path == "" {
		return ""
	}
	return e.pushed
}

// Interest says which pushes can change an object. It names either a repository or a Git URL.
type Interest struct {
	Object objects.Key
	// Repository is one in a registry, as the object spells it.
	Repository string
	// Mirror is the repository that is asked in its place, if any. A push to either matters.
	Mirror string
	// GitURL is the one that is asked, after any replacement.
	GitURL string
	// Follows, if set, reports whether the push of a tag, or of a full reference, matters.
	Follows func(pushed string) bool
}

// Interests finds the objects that a webhook concerns. It never changes.
type Interests struct {
	// byLastName goes by the last element of a repository's path, which every sender gives.
	byLastName    map[string][]Interest
	byGitLocation map[string][]Interest
}

// NewInterests indexes the interests of all objects.
func NewInterests(all iter.Seq[Interest]) *Interests {
	x := &Interests{byLastName: map[string][]Interest{}, byGitLocation: map[string][]Interest{}}
	for interest := range all {
		if interest.GitURL != "" {
			location := git.Locate(interest.GitURL)
			x.byGitLocation[location] = append(x.byGitLocation[location], interest)
			continue
		}
		x.addRepository(interest)
		if interest.Mirror != "" {
			interest.Repository = interest.Mirror
			x.addRepository(interest)
		}
	}
	return x
}

func (x *Interests) addRepository(interest Interest) {
	name := lastName(interest.Repository)
	x.byLastName[name] = append(x.byLastName[name], interest)
}

func lastName(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// Match returns the objects that an event concerns.
func (x *Interests) Match(e Event) []objects.Key {
	named := nearest(x.byLastName[lastName(e.path)], e)
	for _, location := range e.gitLocations {
		named = append(named, x.byGitLocation[location]...)
	}
	var keys []objects.Key
	for _, interest := range named {
		if e.pushed == "" || interest.Follows == nil || interest.Follows(e.pushed) {
			keys = append(keys, interest.Object)
		}
	}
	return slices.Compact(keys) // an object's two names lie side by side
}

// nearest returns, for each kind of object, the interests whose repositories fit
// an event best. Senders leave the host out, use an inner name for it, and drop
// or add a prefix of the path. A scan too many costs little, so the nearest match
// wins where there is no exact one.
func nearest(candidates []Interest, e Event) []Interest {
	fits := make([]fit, len(candidates))
	best := map[objects.Kind]fit{}
	for i, c := range candidates {
		fits[i] = fitOf(c.Repository, e)
		best[c.Object.Kind] = max(best[c.Object.Kind], fits[i])
	}
	var found []Interest
	for i, c := range candidates {
		if fits[i] != noFit && fits[i] == best[c.Object.Kind] {
			found = append(found, c)
		}
	}
	return found
}

type fit int

const (
	noFit fit = iota
	endOfPath
	endOfPathOnHost
	wholePath
	wholePathOnHost
)

func fitOf(repository string, e Event) fit {
	r, err := registry.ParseRepository(repository)
	if err != nil || e.path == "" {
		return noFit
	}
	sameHost := strings.EqualFold(r.Host(), e.host)
	sameEnd := strings.HasSuffix(r.Path(), "/"+e.path) || strings.HasSuffix(e.path, "/"+r.Path())
	switch {
	case r.Path() == e.path && sameHost:
		return wholePathOnHost
	case r.Path() == e.path:
		return wholePath
	case sameEnd && sameHost:
		return endOfPathOnHost
	case sameEnd:
		return endOfPath
	}
	return noFit
}
