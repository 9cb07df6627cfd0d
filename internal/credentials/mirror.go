package credentials

// This file finds the logins of mirrors. They go by the mirror's own name.

import (
	"context"
	"strings"

	"github.com/tagtide/tagtide/registry"
)

// Mirrors returns [Options.Mirrors].
func (r *Resolver) Mirrors() registry.Mirrors { return r.opts.Mirrors }

// MirrorOf returns the repository that is asked in place of one, if there is such a mirror.
func (r *Resolver) MirrorOf(name string) (mirror registry.Repository, isMirrored bool) {
	repository, err := registry.ParseRepository(name)
	if err != nil {
		return mirror, false
	}
	mirror = r.opts.Mirrors.Repository(repository)
	return mirror, mirror != repository
}

func (r *Resolver) hasPlainMirror() bool {
	return strings.Contains(r.opts.Mirrors.String(), "=http://")
}

// providerFor returns an object's provider, unless its repository has a mirror which is not that provider's.
func (r *Resolver) providerFor(provider, repository string) string {
	mirror, isMirrored := r.MirrorOf(repository)
	if !isMirrored || r.clouds[provider] == nil {
		return provider
	}
	if _, _, found := registryOf(r.clouds[provider], mirror.Host()); !found {
		return ""
	}
	return provider
}

// mirrorLogin is anonymous for a host that is no mirror's. Whoever runs tagtide names the
// mirrors, so their own logins stand in even for a Secret that is at hand.
func (r *Resolver) mirrorLogin(logins pullLogins, via route) loginFunc {
	return func(ctx context.Context, repo registry.Repository) (registry.Login, error) {
		if !r.opts.Mirrors.Has(repo.Host()) {
			return registry.Login{}, nil
		}
		login, found := logins.find(repo)
		if !found && r.lendsHostLogins(via) {
			login = r.dockerLogin(ctx, repo.Host())
		}
		return login, nil
	}
}
