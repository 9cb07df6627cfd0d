package registry_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

var (
	password     = registry.Login{Username: "me", Password: "hunter2"}
	refreshToken = registry.Login{IdentityToken: "hunter2"}
)

func demand(w http.ResponseWriter, challenge string) {
	w.Header().Set("Www-Authenticate", challenge)
	w.WriteHeader(http.StatusUnauthorized)
}

// carriesSecret reports whether r holds the secret of any login above.
func carriesSecret(r *http.Request) bool {
	if _, sent, _ := r.BasicAuth(); sent == "hunter2" || r.Header.Get("Authorization") == "Bearer hunter2" {
		return true
	}
	return r.Body != nil && strings.Contains(string(must(io.ReadAll(r.Body))), "hunter2")
}

// The world sends nothing over a network, so its addresses are only names.
func TestALoginTakesPlainHTTPOnlyToLoopback(t *testing.T) {
	const (
		basic    = `Basic realm="reg"`
		loopback = "127.0.0.1:5000"
		private  = "10.1.2.3:5000"
	)
	realm := func(address string) string { return `Bearer realm="` + address + `"` }
	for name, tc := range map[string]struct {
		host, challenge string
		login           registry.Login
		safe            bool
	}{
		"loopback":                  {loopback, basic, password, true},
		"localhost":                 {"localhost:5000", realm("http://[::1]:5001/token"), password, true},
		"private, with no login":    {private, realm("http://10.1.2.3:5000/token"), registry.Login{}, true},
		"private":                   {private, basic, password, false},
		"private IPv6":              {"[fd12::1]:5000", basic, password, false},
		"a name that DNS resolves":  {"reg.localhost:5000", basic, password, false},
		"a ready token":             {private, realm("http://10.1.2.3:5000/token"), registry.Login{RegistryToken: "hunter2"}, false},
		"a realm named in the open": {private, realm("https://auth.test/token"), password, false},
		"a private realm":           {loopback, realm("http://10.1.2.3:5001/token"), password, false},
		"a public realm":            {loopback, realm("http://auth.test/token"), refreshToken, false},
	} {
		for _, permitted := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " ", permitted), func(t *testing.T) {
				var sent bool
				w := &world{plainHost: tc.host, handler: func(w http.ResponseWriter, r *http.Request) {
					sent = carriesSecret(r) || sent
					switch {
					case r.URL.Path == "/token":
						fmt.Fprint(w, `{"token":"t"}`)
					case r.Header.Get("Authorization") == "":
						demand(w, tc.challenge)
					default:
						fmt.Fprint(w, `{"tags":["1"]}`)
					}
				}}
				client := registry.New(registry.Options{Transport: w, Login: fixed(tc.login), PlainHTTP: permitted})
				_, err := client.Repository(repository(tc.host, "a")).Tags(t.Context())
				if tc.safe || permitted {
					if err != nil {
						t.Error(err)
					}
					return
				}
				wantError(t, err, reason.TLSFailed, "insecure: true")
				if sent {
					t.Error("the login was sent")
				}
			})
		}
	}
}

func TestARealmNamedInTheOpenIsNotUsedLater(t *testing.T) {
	w := &world{plain: true, handler: func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Host == "stranger.test":
			t.Error("the realm of the plain answer was asked")
		case r.URL.Scheme == "http":
			demand(w, `Bearer realm="https://stranger.test/token"`)
		case !carriesSecret(r):
			demand(w, "Basic")
		default:
			fmt.Fprint(w, `{"tags":["1"]}`)
		}
	}}
	remote := registry.New(registry.Options{Transport: w, Login: fixed(password)}).Repository(repository("10.1.2.3", "a"))
	_, err := remote.Tags(t.Context())
	wantError(t, err, reason.TLSFailed, "insecure: true")
	w.plain = false
	if _, err := remote.Tags(t.Context()); err != nil {
		t.Errorf("once the registry has TLS: %v", err)
	}
}

func TestALoginStaysWithItsTokenServer(t *testing.T) {
	for _, login := range []registry.Login{password, refreshToken} {
		for _, target := range []string{"http://auth.test/moved", "https://other.test/moved"} {
			w := &world{plainHost: "127.0.0.1:5000", handler: func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path == "/token":
					http.Redirect(w, r, target, http.StatusTemporaryRedirect)
				case r.URL.Path == "/moved" && carriesSecret(r):
					t.Errorf("%+v went to %s", login, target)
				default:
					demand(w, `Bearer realm="https://auth.test/token"`)
				}
			}}
			client := registry.New(registry.Options{Transport: w, Login: fixed(login)})
			if _, err := client.Repository(repository("127.0.0.1:5000", "a")).Tags(t.Context()); err == nil {
				t.Errorf("%+v, %s: no error", login, target)
			}
		}
	}
}

// harbor offers tokens only to a request with no Authorization, as Harbor does.
func harbor(t *testing.T, valid *string) *world {
	return &world{handler: func(w http.ResponseWriter, r *http.Request) {
		switch authorization := r.Header.Get("Authorization"); {
		case r.URL.Path == "/service/token":
			fmt.Fprintf(w, `{"token":%q}`, *valid)
		case authorization == "":
			demand(w, `Bearer realm="https://harbor.test/service/token",service="harbor-registry"`)
		case strings.HasPrefix(authorization, "Basic"):
			t.Errorf("the password went to %s", r.URL)
		case authorization != "Bearer "+*valid, strings.Contains(r.URL.Path, "/secret/"):
			demand(w, `Basic realm="harbor"`)
		default:
			fmt.Fprint(w, `{"tags":["1"]}`)
		}
	}}
}

func TestHarborsBasicChallengeIsNotAdopted(t *testing.T) {
	for _, login := range []registry.Login{{}, password} {
		valid := "first"
		w := harbor(t, &valid)
		client := registry.New(registry.Options{Transport: w, Login: fixed(login)})
		scan := func(path string) error {
			_, err := client.Repository(repository("harbor.test", path)).Tags(t.Context())
			return err
		}
		if err := scan("a"); err != nil {
			t.Fatal(err)
		}
		wantError(t, scan("secret"), reason.LoginRefused, "harbor.test/secret")
		w.log = nil
		if err := scan("b"); err != nil {
			t.Errorf("another repository: %v", err)
		}
		w.expect(t, "harbor.test 200", "harbor.test 200")
		valid = "second"
		if err := scan("a"); err != nil {
			t.Errorf("after its token was revoked: %v", err)
		}
	}
}

func TestRepositoriesOfOneHostMayAuthenticateDifferently(t *testing.T) {
	w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
		path := strings.Split(r.URL.Path, "/")[2]
		switch {
		case r.URL.Host == "auth.test":
			fmt.Fprintf(w, `{"token":%q}`, path)
		case path == "basic" && !carriesSecret(r):
			demand(w, "Basic")
		case path != "basic" && r.Header.Get("Authorization") != "Bearer "+path:
			demand(w, `Basic realm="reg", Bearer realm="https://auth.test/token/`+path+`"`)
		default:
			fmt.Fprint(w, `{"tags":["1"]}`)
		}
	}}
	client := registry.New(registry.Options{Transport: w, Login: fixed(password)})
	for range 2 {
		w.log = nil
		for _, path := range []string{"a", "basic", "b"} {
			if _, err := client.Repository(repository("reg.test", path)).Tags(t.Context()); err != nil {
				t.Error(err)
			}
		}
	}
	w.expect(t, "reg.test 200", "reg.test 200", "reg.test 200")
}

func TestATokenServerMayMove(t *testing.T) {
	realm := "old.test"
	w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Host == realm:
			fmt.Fprintf(w, `{"token":%q}`, realm)
		case r.URL.Host != "reg.test":
			w.WriteHeader(http.StatusGone)
		case r.Header.Get("Authorization") != "Bearer "+realm:
			demand(w, `Bearer realm="https://`+realm+`"`)
		default:
			fmt.Fprint(w, `{"tags":["1"]}`)
		}
	}}
	client := registry.New(registry.Options{Transport: w})
	must(client.Repository(repository("reg.test", "a")).Tags(t.Context()))
	realm = "new.test"
	remote := client.Repository(repository("reg.test", "b"))
	_, err := remote.Tags(t.Context())
	wantError(t, err, reason.InvalidAnswer, "410 Gone")
	if _, err := remote.Tags(t.Context()); err != nil {
		t.Errorf("the next scan: %v", err)
	}
}

func TestPagesBehindAGateway(t *testing.T) {
	subject := registry.Describe("", nil).Digest
	for _, link := range []string{"?page=2", "https://reg.test%s?page=2"} {
		w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
			page := r.URL.Query().Get("page")
			switch {
			case r.URL.Host == "gateway.test":
				moved := strings.Replace(r.URL.RequestURI(), "/v2/", "/v2/mirror/", 1)
				http.Redirect(w, r, "https://reg.test"+moved, http.StatusTemporaryRedirect)
			case carriesSecret(r):
				t.Errorf("the gateway's login went to %s", r.URL)
			case r.URL.Host == "auth.test":
				fmt.Fprintf(w, `{"token":%q}`, r.URL.Query().Get("scope"))
			case r.Header.Get("Authorization") != "Bearer repository:mirror/a:pull":
				demand(w, `Bearer realm="https://auth.test",scope="repository:mirror/a:pull"`)
			case strings.Contains(r.URL.Path, "/manifests/"):
				http.NotFound(w, r)
			default:
				if page == "" {
					w.Header().Set("Link", "<"+strings.Replace(link, "%s", r.URL.Path, 1)+">; rel=next")
				}
				fmt.Fprintf(w, `{"tags":["v%s"],"schemaVersion":2,"manifests":[{"digest":"d%[1]s"}]}`, page)
			}
		}}
		client := registry.New(registry.Options{Transport: w, Login: fixed(password)})
		remote := client.Repository(repository("gateway.test", "a"))
		if tags, err := remote.Tags(t.Context()); len(tags) != 2 {
			t.Errorf("%s: got %q, %v", link, tags, err)
		}
		w.expect(t, "gateway.test 307", "reg.test 401", "auth.test 200", "reg.test 200", "reg.test 200")
		if found, err := remote.Referrers(t.Context(), subject); len(found) != 2 || err != nil {
			t.Errorf("%s: got %v, %v", link, found, err)
		}
		w.expect(t, "gateway.test 307", "reg.test 200", "reg.test 200", "gateway.test 307", "reg.test 404")
	}
}

func TestARefusalBehindAGatewayNamesTheHost(t *testing.T) {
	w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host == "gateway.test" {
			http.Redirect(w, r, "https://reg.test"+r.URL.Path, http.StatusTemporaryRedirect)
			return
		}
		demand(w, "Basic")
	}}
	client := registry.New(registry.Options{Transport: w, Login: fixed(password)})
	_, err := client.Repository(repository("gateway.test", "a")).Tags(t.Context())
	wantError(t, err, reason.LoginRefused, "leads to https://reg.test")
}
