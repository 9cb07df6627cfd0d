package credentials

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"

	"github.com/tagtide/tagtide/registry"
)

const useDocker = "using Docker's logins on this machine instead"

// pullLogin is one entry of a pull Secret.
type pullLogin struct {
	// host may have wildcards. prefix is the start of the paths that it is for.
	host, prefix string
	login        registry.Login
}

// pullLogins are ordered so that the first match is the one to use.
type pullLogins []pullLogin

func isPullSecret(s secret) bool {
	return s.bytes(corev1.DockerConfigJsonKey, corev1.DockerConfigKey) != nil
}

// parsePullSecrets passes over Secrets of other kinds, as Kubernetes does.
func parsePullSecrets(secrets []secret) (pullLogins, error) {
	var logins pullLogins
	for _, s := range secrets {
		var config struct{ Auths map[string]authn.AuthConfig }
		var err error
		if data := s.bytes(corev1.DockerConfigJsonKey); data != nil {
			err = json.Unmarshal(data, &config)
		} else if data := s.bytes(corev1.DockerConfigKey); data != nil {
			err = json.Unmarshal(data, &config.Auths)
		}
		if err != nil { // it may quote the Secret
			return nil, fmt.Errorf("%s is not a valid Docker config; "+
				"create it with kubectl create secret docker-registry", s.name)
		}
		for _, key := range slices.Sorted(maps.Keys(config.Auths)) {
			logins = append(logins, newPullLogin(key, loginOf(config.Auths[key])))
		}
	}
	slices.SortStableFunc(logins, func(a, b pullLogin) int {
		return cmp.Or(strings.Count(a.host, "*")-strings.Count(b.host, "*"), len(b.prefix)-len(a.prefix))
	})
	return logins, nil
}

// newPullLogin reads a key such as "ghcr.io/team" or "https://index.docker.io/v1/".
func newPullLogin(key string, login registry.Login) pullLogin {
	if _, rest, ok := strings.Cut(key, "://"); ok {
		key = rest
	}
	host, prefix, _ := strings.Cut(key, "/")
	if version, rest, _ := strings.Cut(prefix, "/"); version == "v1" || version == "v2" {
		prefix = rest
	}
	return pullLogin{host: canonicalHost(host), prefix: prefix, login: login}
}

func canonicalHost(host string) string {
	host = strings.ToLower(host)
	if host == "docker.io" || host == "registry-1.docker.io" {
		return name.DefaultRegistry
	}
	return host
}

// matches follows the kubelet: a wildcard stands within one label, and the ports
// must be equal.
func (p pullLogin) matches(host string) bool {
	labels := strings.NewReplacer(".", "/", ":", "/:").Replace
	host = canonicalHost(host)
	if !strings.Contains(p.host, "*") {
		return p.host == host
	}
	ok, _ := path.Match(labels(p.host), labels(host)) // a bad pattern matches nothing
	return ok
}

func (l pullLogins) find(repo registry.Repository) (registry.Login, bool) {
	for _, p := range l {
		if p.matches(repo.Host()) && strings.HasPrefix(repo.Path()+"/", p.prefix) {
			return p.login, true
		}
	}
	return registry.Login{}, false
}

func loginOf(c authn.AuthConfig) registry.Login {
	return registry.Login{
		Username:      c.Username,
		Password:      c.Password,
		IdentityToken: c.IdentityToken,
		RegistryToken: c.RegistryToken,
	}
}

func authorize(ctx context.Context, a authn.Authenticator) (registry.Login, error) {
	config, err := authn.Authorization(ctx, a)
	if err != nil {
		return registry.Login{}, err
	}
	return loginOf(*config), nil
}

// dockerLogin returns the user's login for a host, from Docker's config or its
// credential helpers. A broken helper must not shut out public images, so a
// failure is a notice.
func (r *Resolver) dockerLogin(ctx context.Context, host string) registry.Login {
	fetch := func(ctx context.Context) (registry.Login, time.Duration, error) {
		login, err := readDockerLogin(ctx, host)
		if err != nil {
			r.notice("broken Docker config", "cannot read Docker's login for %s (%v): going on without one", host, err)
		} else if login != (registry.Login{}) {
			r.notice(useDocker, "no Secret is named for %s: %s", host, useDocker)
		}
		return login, time.Minute, err
	}
	t, _ := cached(r, fingerprint("docker", host), func() (*token[registry.Login], error) { // it cannot fail
		return &token[registry.Login]{timeout: time.Minute, retry: time.Minute, fetch: fetch}, nil
	})
	login, _ := t.get(ctx)
	return login
}

func readDockerLogin(ctx context.Context, host string) (registry.Login, error) {
	resource, err := name.NewRegistry(host)
	if err != nil {
		return registry.Login{}, err
	}
	found, err := authn.Resolve(ctx, authn.DefaultKeychain, resource)
	if err != nil {
		return registry.Login{}, err
	}
	return authorize(ctx, found)
}
