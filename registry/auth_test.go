package registry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

// world answers for any host without a network, and logs the requests.
type world struct {
	handler http.HandlerFunc
	// plain makes every host one that does not speak TLS.
	plain bool
	// plainHost is one such host.
	plainHost string

	mu  sync.Mutex
	log []string
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	if (w.plain || req.URL.Host == w.plainHost) && req.URL.Scheme == "https" {
		return nil, http.ErrSchemeMismatch
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	recorder := httptest.NewRecorder()
	w.handler(recorder, req)
	w.log = append(w.log, fmt.Sprint(req.URL.Host, " ", recorder.Code))
	resp := recorder.Result()
	resp.Request = req
	return resp, nil
}

func (w *world) expect(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(w.log, want) {
		t.Errorf("requests %q, want %q", w.log, want)
	}
	w.log = nil
}

// tokenWorld follows distribution's token specification. Tokens live five minutes.
func tokenWorld(issued map[string]time.Time) *world {
	return &world{handler: func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host == "auth.test" {
			_, password, _ := r.BasicAuth()
			if password != "right" && r.FormValue("refresh_token") != "refresh" || r.FormValue("service") != "reg" {
				http.Error(w, "no such login as "+password, http.StatusUnauthorized)
				return
			}
			token := fmt.Sprint(r.FormValue("scope"), "#", len(issued))
			issued[token] = time.Now()
			fmt.Fprintf(w, `{"token":%q,"expires_in":300}`, token)
			return
		}
		scope := "repository:" + strings.Split(r.URL.Path, "/")[2] + ":pull"
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !strings.HasPrefix(token, scope) || time.Since(issued[token]) > 5*time.Minute {
			w.Header().Add("Www-Authenticate", `Basic realm="reg"`)
			w.Header().Add("Www-Authenticate", `Bearer realm="https://auth.test/token", service=reg,scope="`+scope+`"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, `{"tags":["1"]}`)
	}}
}

func TestTokensAreKeptAndRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issued := map[string]time.Time{}
		w := tokenWorld(issued)
		client := registry.New(registry.Options{Transport: w, Login: fixed(registry.Login{Username: "me", Password: "right"})})
		scan := func(path string) {
			if _, err := client.Repository(repository("reg.test", path)).Tags(t.Context()); err != nil {
				t.Error(err)
			}
		}
		scan("a")
		w.expect(t, "reg.test 401", "auth.test 200", "reg.test 200")
		scan("a")
		w.expect(t, "reg.test 200")

		var together sync.WaitGroup
		for range 3 {
			together.Go(func() { scan("b") })
		}
		together.Wait()
		w.expect(t, "auth.test 200", "reg.test 200", "reg.test 200", "reg.test 200")

		time.Sleep(290 * time.Second)
		scan("a")
		w.expect(t, "auth.test 200", "reg.test 200")

		for token := range issued {
			issued[token] = time.Time{} // revoked
		}
		scan("a")
		w.expect(t, "reg.test 401", "auth.test 200", "reg.test 200")
	})
}

func TestFormsOfLogin(t *testing.T) {
	for login, problem := range map[registry.Login]string{
		{IdentityToken: "refresh"}:                 "",
		{RegistryToken: "repository:a:pull#fixed"}: "",
		{Username: "me", Password: "hunter2"}:      "authentication failed for reg.test/a (401 Unauthorized); check",
		{RegistryToken: "hunter2"}:                 "authentication failed",
		{}:                                         "needs authentication",
	} {
		w := tokenWorld(map[string]time.Time{"repository:a:pull#fixed": time.Now()})
		_, err := registry.New(registry.Options{Transport: w, Login: fixed(login)}).Repository(repository("reg.test", "a")).Tags(t.Context())
		if problem == "" {
			if err != nil {
				t.Errorf("%+v: %v", login, err)
			}
			continue
		}
		wantError(t, err, reason.LoginRefused, problem)
		if !errors.Is(err, registry.ErrDenied) || strings.Contains(err.Error(), "hunter2") || len(w.log) > 2 {
			t.Errorf("%+v: %v after %q", login, err, w.log)
		}
	}
}

func TestAnExpiredPasswordIsAskedForAgain(t *testing.T) {
	current := "first"
	w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); password {
		case current:
			fmt.Fprint(w, `{"tags":[]}`)
		case "":
			w.Header().Set("Www-Authenticate", `Basic realm="ecr"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}}
	remote := registry.New(registry.Options{Transport: w, Login: func(context.Context, registry.Repository) (registry.Login, error) {
		return registry.Login{Username: "AWS", Password: current}, nil
	}}).Repository(repository("reg.test", "a"))
	must(remote.Tags(t.Context()))
	current = "second"
	must(remote.Tags(t.Context()))
	must(remote.Tags(t.Context()))
	w.expect(t, "reg.test 401", "reg.test 200", "reg.test 403", "reg.test 200", "reg.test 200")
}

func TestLoginStaysWithItsHost(t *testing.T) {
	for _, target := range []string{"https://cdn.reg.test/x", "https://reg.test:8443/x", "http://reg.test/x"} {
		for _, how := range []string{"Location", "Link"} {
			if how == "Link" && strings.HasPrefix(target, "http:") {
				continue // a link to the registry itself keeps the registry's scheme
			}
			w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
				_, _, loggedIn := r.BasicAuth()
				switch {
				case r.URL.Path == "/x" && loggedIn:
					t.Errorf("%s took the login to %s", how, r.URL)
				case r.URL.Path == "/x":
				case !loggedIn:
					w.Header().Set("Www-Authenticate", "Basic")
					w.WriteHeader(http.StatusUnauthorized)
				case how == "Link":
					w.Header().Set("Link", "<"+target+">; rel=next")
				default:
					http.Redirect(w, r, target, http.StatusTemporaryRedirect)
				}
				fmt.Fprint(w, `{"tags":[]}`)
			}}
			must(registry.New(registry.Options{Transport: w, Login: fixed(registry.Login{Username: "me", Password: "x"})}).
				Repository(repository("reg.test", "a")).Tags(t.Context()))
			if len(w.log) != 3 {
				t.Errorf("%s to %s: requests %q", how, target, w.log)
			}
		}
	}
}

func TestGatewayThatRedirectsToAnotherRegistry(t *testing.T) {
	w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
		switch authorization := r.Header.Get("Authorization"); {
		case r.URL.Host == "gateway.test":
			http.Redirect(w, r, "https://reg.test"+r.URL.Path, http.StatusTemporaryRedirect)
		case r.URL.Host == "auth.test" && authorization == "":
			fmt.Fprint(w, `{"access_token":"public"}`)
		case authorization == "Bearer public":
			fmt.Fprint(w, `{"tags":["1"]}`)
		default:
			w.Header().Set("Www-Authenticate", `Bearer realm="https://auth.test",scope="repository:a:pull"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	}}
	must(registry.New(registry.Options{Transport: w, Login: fixed(registry.Login{Username: "me", Password: "x"})}).
		Repository(repository("gateway.test", "a")).Tags(t.Context()))
	w.expect(t, "gateway.test 307", "reg.test 401", "auth.test 200", "reg.test 200")
}

func TestTokenServerOnAnotherLoopbackPort(t *testing.T) {
	tokens := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"token":"t"}`) })
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer t" {
			w.Header().Set("Www-Authenticate", `Bearer realm="http://`+tokens+`/jwt/auth"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, `{"tags":["1"]}`)
	})
	if tags, err := open(host, "a").Tags(t.Context()); len(tags) != 1 {
		t.Errorf("got %q, %v", tags, err)
	}
}

func TestPlainHTTPNeedsPermissionOrALocalAddress(t *testing.T) {
	for host, local := range map[string]bool{
		"127.0.0.1:5000": true, "localhost:5000": true, "[::1]:5000": true, "10.1.2.3": true, "172.16.0.1:80": true, "192.168.1.1:5000": true,
		"reg.test": false, "172.32.0.1:5000": false, "localhost.test:5000": false,
	} {
		for _, permitted := range []bool{false, true} {
			w := &world{plain: true, handler: func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"tags":[]}`) }}
			_, err := registry.New(registry.Options{Transport: w, PlainHTTP: permitted}).Repository(repository(host, "a")).Tags(t.Context())
			if (err == nil) != (local || permitted) {
				t.Errorf("%s, permitted %t: %v", host, permitted, err)
			}
		}
	}
}

func TestPlainHTTPThroughAProxyWithoutTunnels(t *testing.T) {
	t.Parallel()
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodConnect {
			w.WriteHeader(http.StatusMethodNotAllowed)
		}
		fmt.Fprint(w, `{"tags":["1"]}`)
	})
	via := must(transport.NewPool(transport.Options{}).Transport(transport.Config{Proxy: &url.URL{Scheme: "http", Host: proxy}}))
	if tags, err := registry.New(registry.Options{Transport: via}).Repository(repository("127.0.0.1:1", "a")).Tags(t.Context()); len(tags) != 1 {
		t.Errorf("got %q, %v", tags, err)
	}
}

func TestTokenServersAnswerIsNotShown(t *testing.T) {
	for _, status := range []int{200, 400, 401, 404, 500} {
		w := &world{handler: func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Host == "auth.test" {
				http.Error(w, `{"refresh_token":"hunter2"}`, status)
				return
			}
			w.Header().Set("Www-Authenticate", `Bearer realm="https://auth.test"`)
			w.WriteHeader(http.StatusUnauthorized)
		}}
		_, err := registry.New(registry.Options{Transport: w}).Repository(repository("reg.test", "a")).Tags(t.Context())
		if why, _ := reason.Of(err); why.Fix == "" || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%d: got %v", status, err)
		}
	}
}

func TestARefusalSaysWhichPermissionIsMissing(t *testing.T) {
	w := &world{handler: func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"errors":[{"code":"DENIED","message":"this role may not call ecr:ListImages"}]}`, http.StatusForbidden)
	}}
	_, err := registry.New(registry.Options{Transport: w}).Repository(repository("reg.test", "a")).Tags(t.Context())
	wantError(t, err, reason.LoginRefused, "ecr:ListImages")
}
