package registry

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// Mirrors says what is asked in place of some registries and Helm repositories. The
// zero value replaces nothing.
type Mirrors struct {
	// rules has the longest prefix first.
	rules []mirrorRule
}

type mirrorRule struct{ old, new prefix }

// A prefix is a host, and the first elements of a path.
type prefix struct {
	// scheme is "http", "https" or empty. path is escaped, and has no slash at either end.
	scheme, host, path string
}

// ParseMirrors reads values of the form OLD=NEW. Each side is a host, or a host and
// the start of a path. The longest OLD that fits a name wins. A NEW that starts with
// http:// is asked without TLS.
func ParseMirrors(values []string) (Mirrors, error) {
	var m Mirrors
	for i, value := range values {
		// Values are told by their number, since a bad one may hold a login.
		rule, err := parseMirrorRule(value)
		if err != nil {
			return Mirrors{}, fmt.Errorf("value %d: %w; write OLD=NEW, such as docker.io=mirror.example.com/hub",
				i+1, err)
		}
		contradicts := func(other mirrorRule) bool { return other.old == rule.old && other.new != rule.new }
		if slices.ContainsFunc(m.rules, contradicts) {
			return Mirrors{}, fmt.Errorf("value %d: %s has another mirror already; give it one", i+1, rule.old)
		}
		m.rules = append(m.rules, rule)
	}
	slices.SortFunc(m.rules, func(a, b mirrorRule) int {
		return cmp.Or(b.old.depth()-a.old.depth(), strings.Compare(a.old.String(), b.old.String()))
	})
	return m, nil
}

func parseMirrorRule(value string) (rule mirrorRule, err error) {
	old, replacement, found := strings.Cut(value, "=")
	if !found {
		return rule, errors.New(`it has no "="`)
	}
	rule.old, err = parsePrefix(old)
	if err != nil {
		return rule, fmt.Errorf("OLD %w", err)
	}
	rule.old.scheme = ""
	rule.new, err = parsePrefix(replacement)
	if err != nil {
		return rule, fmt.Errorf("NEW %w", err)
	}
	return rule, nil
}

var (
	prefixHost    = regexp.MustCompile(`^([a-z0-9_]([a-z0-9._-]*[a-z0-9])?|\[[0-9a-f:.]+\])(:\d{1,5})?$`)
	prefixElement = regexp.MustCompile(`^[\w~%+-][\w.~%+-]*$`)
)

func parsePrefix(text string) (prefix, error) {
	scheme, rest, hasScheme := strings.Cut(strings.TrimSpace(text), "://")
	if !hasScheme {
		scheme, rest = "", scheme
	}
	host, folders, _ := strings.Cut(strings.TrimRight(rest, "/"), "/")
	host = strings.ToLower(host)
	_, escapeErr := url.PathUnescape(folders)
	isOdd := func(element string) bool { return !prefixElement.MatchString(element) }
	switch {
	case rest == "":
		return prefix{}, errors.New("is empty")
	case !slices.Contains([]string{"", "http", "https", "oci"}, scheme):
		return prefix{}, errors.New("has a scheme other than http://, https:// and oci://")
	case strings.Contains(host, "@"):
		return prefix{}, errors.New("holds a login, which belongs in a Secret or in Docker's logins")
	case !prefixHost.MatchString(host):
		return prefix{}, errors.New("does not start with a host")
	case !hasScheme && !strings.ContainsAny(host, ".:") && host != "localhost":
		return prefix{}, fmt.Errorf("starts with %q, which is no host without a dot, a port or a scheme", host)
	case escapeErr != nil, folders != "" && slices.ContainsFunc(strings.Split(folders, "/"), isOdd):
		return prefix{}, errors.New("has more than a path after its host, such as a tag, a wildcard or a query")
	}
	return prefix{scheme: strings.TrimPrefix(scheme, "oci"), host: oneNameOf(scheme, host), path: folders}, nil
}

// oneNameOf leaves out the scheme's default port, and knows Docker Hub's other names.
func oneNameOf(scheme, host string) string {
	host = canonicalHost(scheme, host)
	if slices.Contains([]string{"docker.io", "registry-1.docker.io", "registry.hub.docker.com"}, host) {
		return name.DefaultRegistry
	}
	return host
}

// hubPath spells out the folder of Docker Hub's official images.
func hubPath(host, repository string) string {
	if host == name.DefaultRegistry && !strings.Contains(repository, "/") {
		return "library/" + repository
	}
	return repository
}

func (p prefix) String() string { return path.Join(p.host, p.path) }

// depth counts docker.io/nginx as the docker.io/library/nginx that it may stand for.
func (p prefix) depth() int {
	switch p.path {
	case "":
		return 0
	case "library":
		return 1
	}
	return 1 + strings.Count(hubPath(p.host, p.path), "/")
}

// cut returns what follows p in a name, if that starts with p's whole elements.
func (p prefix) cut(host, fullPath string) (rest string, found bool) {
	switch {
	case host != p.host:
		return "", false
	case p.path == "":
		return fullPath, true
	case fullPath == p.path, fullPath == hubPath(host, p.path):
		return "", true
	}
	return strings.CutPrefix(fullPath, p.path+"/")
}

// replace returns the name to ask. A mirror that lies inside what it replaces is not replaced again.
func (m Mirrors) replace(host, fullPath string) (asked prefix, replaced bool) {
	for _, rule := range m.rules {
		rest, found := rule.old.cut(host, fullPath)
		if !found {
			continue
		}
		if _, isInMirror := rule.new.cut(host, fullPath); isInMirror && rule.new.depth() >= rule.old.depth() {
			break
		}
		asked = rule.new
		asked.path = strings.Trim(asked.path+"/"+rest, "/")
		return asked, true
	}
	return prefix{}, false
}

// Repository returns the repository that is asked in place of r, which may be r.
func (m Mirrors) Repository(r Repository) Repository {
	host := oneNameOf("", r.host)
	asked, replaced := m.replace(host, hubPath(host, r.path))
	if !replaced {
		return r
	}
	// A bare host is no repository, so one that replaces a whole name keeps its last element.
	return Repository{host: asked.host, path: hubPath(asked.host, cmp.Or(asked.path, path.Base(r.path)))}
}

// url returns the URL that is asked in place of u, which may be u.
func (m Mirrors) url(u *url.URL) *url.URL {
	asked, replaced := m.replace(oneNameOf(u.Scheme, u.Host), strings.TrimPrefix(u.EscapedPath(), "/"))
	if !replaced {
		return u
	}
	mirror := &url.URL{Scheme: cmp.Or(asked.scheme, "https"), Host: asked.host, Path: "/", RawQuery: u.RawQuery}
	return mirror.JoinPath(asked.path)
}

// Has reports whether a host is that of a mirror.
func (m Mirrors) Has(host string) bool {
	_, found := m.at(host)
	return found
}

func (m Mirrors) at(host string) (mirror prefix, found bool) {
	for _, rule := range m.rules {
		if rule.new.host == oneNameOf(rule.new.scheme, host) {
			return rule.new, true
		}
	}
	return prefix{}, false
}

// isPlain reports whether a host is that of a mirror that was given with http://.
func (m Mirrors) isPlain(host string) bool {
	mirror, _ := m.at(host)
	return mirror.scheme == "http"
}

// String lists the replacements, in an order that does not depend on the one they were given in.
func (m Mirrors) String() string {
	var rules []string
	for _, rule := range m.rules {
		rules = append(rules, rule.old.String()+"="+strings.TrimPrefix(rule.new.scheme+"://"+rule.new.String(), "://"))
	}
	return strings.Join(rules, " ")
}
