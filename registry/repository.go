package registry

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/tagtide/tagtide/internal/transport"
)

// Repository is the canonical name of a repository. Two spellings of one name
// give equal values.
type Repository struct {
	host, path string
}

// ParseRepository reads a name without scheme, tag or digest. Docker's short
// names are expanded: "alpine" is "index.docker.io/library/alpine".
func ParseRepository(s string) (Repository, error) {
	if scheme, _, ok := strings.Cut(s, "://"); ok {
		return Repository{}, fmt.Errorf("repository name %q starts with a URL scheme; remove %q",
			transport.Redact(s), scheme+"://")
	}
	if host, _, ok := strings.Cut(s, "/"); ok && strings.Contains(host, "@") {
		withoutLogin := s[strings.LastIndex(host, "@")+1:]
		return Repository{}, fmt.Errorf("repository name %q holds a login; move that to a Secret", withoutLogin)
	}
	last := s[strings.LastIndex(s, "/")+1:]
	if i := strings.IndexAny(last, ":@"); i >= 0 {
		return Repository{}, fmt.Errorf("repository name %q holds a tag or digest; remove %q", s, last[i:])
	}
	parsed, err := name.NewRepository(s)
	if err != nil || !pathPattern.MatchString(parsed.RepositoryStr()) {
		return Repository{}, fmt.Errorf(
			"repository name %q is not valid; write [host[:port]/]path, with only a-z, 0-9 and ._-/ in the path", s)
	}
	return Repository{host: strings.ToLower(parsed.RegistryStr()), path: parsed.RepositoryStr()}, nil
}

// Host returns the registry's host, with its port if the name had one.
func (r Repository) Host() string { return r.host }

// Path returns the name within the registry.
func (r Repository) Path() string { return r.path }

// String returns "host/path".
func (r Repository) String() string { return r.host + "/" + r.path }

var pathPattern = regexp.MustCompile(`^[a-z0-9_][a-z0-9._-]*(/[a-z0-9_][a-z0-9._-]*)*$`)
