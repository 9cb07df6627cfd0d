package registry_test

import (
	"strings"
	"testing"

	"github.com/tagtide/tagtide/registry"
)

func TestTheLongestPrefixNamesTheMirror(t *testing.T) {
	mirrors, err := registry.ParseMirrors([]string{
		"docker.io=m.invalid/hub/", "registry-1.docker.io/bitnami=oci://m.invalid/vendor",
		"docker.io/library=m.invalid/official", "index.docker.io/redis=m.invalid/cache/redis",
		"GHCR.invalid=http://plain:5000", "https://ghcr.invalid:443/shop=m.invalid/shop",
		"ghcr.invalid/shop/own=ghcr.invalid/shop/own", "ghcr.invalid/shop/api=api.invalid",
		"r.invalid=r.invalid/proxy", "m.invalid=never.invalid", "quay.invalid/os=docker.io",
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"nginx":                            "m.invalid/official/nginx",
		"registry-1.docker.io/nginx":       "m.invalid/official/nginx",
		"docker.io/library/nginx":          "m.invalid/official/nginx",
		"redis":                            "m.invalid/cache/redis",
		"grafana/loki":                     "m.invalid/hub/grafana/loki",
		"bitnami/redis":                    "m.invalid/vendor/redis",
		"docker.io/bitnamicharts/redis":    "m.invalid/hub/bitnamicharts/redis",
		"ghcr.invalid/shop/web":            "m.invalid/shop/web",
		"ghcr.invalid/shopping/web":        "plain:5000/shopping/web",
		"ghcr.invalid/shop/own/web":        "ghcr.invalid/shop/own/web",
		"ghcr.invalid/shop/api":            "api.invalid/api",
		"ghcr.invalid:5000/shop/web":       "ghcr.invalid:5000/shop/web",
		"ghcr.invalid.other.invalid/a/web": "ghcr.invalid.other.invalid/a/web",
		"r.invalid/web":                    "r.invalid/proxy/web",
		"r.invalid/proxy/web":              "r.invalid/proxy/web",
		"quay.invalid/os/alpine":           "index.docker.io/library/alpine",
	} {
		repository, err := registry.ParseRepository(name)
		if err != nil {
			t.Fatal(err)
		}
		if got := mirrors.Repository(repository).String(); got != want {
			t.Errorf("%s is asked at %s, want %s", name, got, want)
		}
		if got := registry.New(registry.Options{Mirrors: mirrors}).Repository(repository).Repository(); got != repository {
			t.Errorf("%s is called %s", name, got)
		}
	}
}

func TestABadMirrorIsRefusedWithItsCause(t *testing.T) {
	for value, want := range map[string]string{
		"a.invalid":                           `value 2: it has no "="`,
		"=b.invalid":                          "OLD is empty",
		"a.invalid=":                          "NEW is empty",
		"bitnami=b.invalid":                   `OLD starts with "bitnami"`,
		"*.invalid=b.invalid":                 "OLD does not start with a host",
		"a.invalid=ftp://b.invalid":           "NEW has a scheme",
		"a.invalid=me:hunter2@b.invalid":      "NEW holds a login",
		"a.invalid=b.invalid/x?token=hunter2": "NEW has more than a path",
		"a.invalid/web:1.0=b.invalid":         "OLD has more than a path",
		"a.invalid=b.invalid/../x":            "NEW has more than a path",
		"index.docker.io=other.invalid":       "has another mirror already",
	} {
		_, err := registry.ParseMirrors([]string{"docker.io=m.invalid", value})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}
