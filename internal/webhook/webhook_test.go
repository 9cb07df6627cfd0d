package webhook_test

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"hash"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/internal/webhook"
)

const token = "s3cret-of-the-hooks"

// hooks is a handler that records what it wakes.
type hooks struct {
	http.Handler
	mu    sync.Mutex
	woken []string
}

func newHooks(o webhook.Options) *hooks {
	h := &hooks{}
	record := func(words ...string) int {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.woken = append(h.woken, strings.Join(words, " "))
		return 1
	}
	if o.Pushed == nil {
		o.Pushed = func(host, repository, tag string) int { return record(host, repository, tag) }
	}
	o.Token, o.GitPushed = token, func(urls []string, ref string) int { return record(append(urls, ref)...) }
	h.Handler = webhook.New(o)
	return h
}

func (h *hooks) calls() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.woken)
}

func (h *hooks) serve(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

// request replaces $TOKEN with secret, $BASIC with a login that has it as the
// password, and $SHA1 and $SHA256 with the body's HMAC under it.
func request(path string, c senderCase, secret string) *http.Request {
	sign := func(h func() hash.Hash) string {
		mac := hmac.New(h, []byte(secret))
		mac.Write([]byte(c.body))
		return hex.EncodeToString(mac.Sum(nil))
	}
	fill := strings.NewReplacer("$TOKEN", secret, "$BASIC", base64.StdEncoding.EncodeToString([]byte("any:"+secret)),
		"$SHA1", sign(sha1.New), "$SHA256", sign(sha256.New)).Replace
	r := httptest.NewRequest(http.MethodPost, path+fill(c.query), strings.NewReader(c.body))
	for line := range strings.SplitSeq(fill(c.headers), "\n") {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Set(name, value)
	}
	return r
}

func TestAnswers(t *testing.T) {
	push, signed := registryCases["distribution"], registryCases["GHCR"]
	with := func(r *http.Request, change func(*http.Request)) *http.Request { change(r); return r }
	large := strings.Repeat(" ", 3<<20) + "{}"
	for name, c := range map[string]struct {
		request *http.Request
		want    int
	}{
		"another path":     {request("/hook/other", push, token), 404},
		"GET":              {with(request("/hook/registry", push, token), func(r *http.Request) { r.Method = "GET" }), 405},
		"no secret":        {request("/hook/registry", senderCase{body: push.body}, ""), 401},
		"not JSON":         {request("/hook/registry", senderCase{headers: bearer, body: "push"}, token), 400},
		"of another shape": {request("/hook/registry", senderCase{headers: bearer, body: `{"events": 1}`}, token), 400},
		"too large":        {request("/hook/registry", senderCase{headers: bearer, body: large}, token), 413},
		"too large, HMAC":  {request("/hook/registry", senderCase{headers: signed.headers, body: large}, token), 413},
		"HMAC of another body": {with(request("/hook/registry", registryCases["GHCR, untagged"], token), func(r *http.Request) {
			r.Header = request("/hook/registry", signed, token).Header
		}), 401},
	} {
		h := newHooks(webhook.Options{})
		if got := h.serve(c.request); got.Code != c.want || len(h.calls()) > 0 {
			t.Errorf("%s: status %d, calls %q; want %d and none", name, got.Code, h.calls(), c.want)
		}
	}

	off := hooks{Handler: webhook.New(webhook.Options{})}
	if got := off.serve(request("/hook/registry", push, "")).Code; got != http.StatusNotFound {
		t.Errorf("with no token set: status %d", got)
	}
	if got := newHooks(webhook.Options{}).serve(request("/hook/registry", push, token)).Body.String(); got != `{"sender":"distribution","pushes":2,"woken":2}`+"\n" {
		t.Errorf("receipt = %s", got)
	}
}

func TestFailuresAreThrottledAndSendersNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		outcomes := map[string]int{}
		h := newHooks(webhook.Options{Log: slog.New(slog.NewTextHandler(&log, nil)), Observe: func(_, outcome string) { outcomes[outcome]++ }})
		statuses := map[int]int{}
		for range 1000 {
			statuses[h.serve(request("/hook/registry", registryCases["Quay"], "a-near-miss")).Code]++
			statuses[h.serve(request("/hook/registry", registryCases["GHCR"], token)).Code]++
		}
		if !maps.Equal(statuses, map[int]int{202: 1000, 401: 20, 429: 980}) || !maps.Equal(outcomes, map[string]int{"woken": 1000, "unauthorized": 20, "throttled": 980}) {
			t.Errorf("statuses %v, outcomes %v", statuses, outcomes)
		}
		if strings.Count(log.String(), "\n") != 20 || strings.Contains(log.String(), "a-near-miss") {
			t.Errorf("log:\n%s", &log)
		}
		time.Sleep(time.Second)
		if got := h.serve(request("/hook/registry", registryCases["Quay"], "")).Code; got != 401 {
			t.Errorf("a second later: status %d", got)
		}
	})
}

func TestCloudEventsHandshake(t *testing.T) {
	for secret, want := range map[string]string{token: "events.example.com", "wrong": ""} {
		r := request("/hook/registry", senderCase{headers: "WebHook-Request-Origin: events.example.com", query: "?access_token=$TOKEN"}, secret)
		r.Method = http.MethodOptions
		if got := newHooks(webhook.Options{}).serve(r).Header().Get("WebHook-Allowed-Origin"); got != want {
			t.Errorf("secret %q: allowed origin %q", secret, got)
		}
	}
}

func TestGoogleIDTokens(t *testing.T) {
	newKey := func() *rsa.PrivateKey {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		if err != nil {
			t.Fatal(err)
		}
		return key
	}
	key, forger := newKey(), newKey()
	keys := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: oidc.RS256}}}
	var fetches atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fetches.Add(1)
		keys.ServeHTTP(w, r)
	}))
	defer server.Close()
	google := webhook.Google{Email: "push@example.com", Audience: "hooks", KeysURL: server.URL + "/keys"}
	h := newHooks(webhook.Options{Google: google})
	send := func(h *hooks, key *rsa.PrivateKey, claim string, value any) int {
		claims := map[string]any{"iss": "https://accounts.google.com", "aud": "hooks", "email": google.Email, "email_verified": true, "exp": time.Now().Unix() + 3600}
		claims[claim] = value
		encoded, _ := json.Marshal(claims)
		c := senderCase{headers: bearer, body: registryCases["GAR"].body}
		return h.serve(request("/hook/registry", c, oidctest.SignIDToken(key, "k", oidc.RS256, string(encoded)))).Code
	}

	for claim, value := range map[string]any{"iss": "https://example.com", "aud": "other", "email": "other@example.com", "email_verified": false, "exp": 1} {
		if got := send(h, key, claim, value); got != 401 {
			t.Errorf("%s = %v: status %d", claim, value, got)
		}
	}
	const forgeries = 30
	for range forgeries {
		if got := send(h, forger, "sub", "1"); got < 400 {
			t.Errorf("a forged token: status %d", got)
		}
	}
	if len(h.calls()) > 0 || fetches.Load() >= forgeries {
		t.Errorf("calls %q, and %d fetches of the keys", h.calls(), fetches.Load())
	}
	for _, issuer := range []string{"https://accounts.google.com", "accounts.google.com"} {
		if got := send(h, key, "iss", issuer); got != 202 {
			t.Errorf("issuer %s: status %d", issuer, got)
		}
	}

	google.Audience = ""
	if got := send(newHooks(webhook.Options{Google: google}), key, "sub", "1"); got != 401 || google.Check() == nil {
		t.Errorf("with no audience set: status %d, check %v", got, google.Check())
	}
}

func TestBadMappings(t *testing.T) {
	for _, text := range []string{"", "local", "=host", "local=", "local=https://host"} {
		if _, err := webhook.ParseMapping(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestEventsOfTheRealRegistry(t *testing.T) {
	h := newHooks(webhook.Options{})
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	reg := testpeer.StartRegistry(t, testpeer.RegistryOptions{NotifyURL: server.URL + "/hook/registry", NotifyToken: token})

	// Signing pulls the manifest, uploads blobs, and pushes a referrer and its index.
	testpeer.NewCosignKey(t).SignBundle(t, reg.Host+"/team/app@"+reg.Seed(t, "team/app", "1.0"))
	reg.Seed(t, "team/app", "last")
	at := reg.Host + " team/app "
	testpeer.Eventually(t, "the last push is announced", func() bool { return slices.Contains(h.calls(), at+"last") })
	if got := h.calls(); !slices.Equal(got, []string{at + "1.0", at, at, at + "last"}) {
		t.Errorf("calls = %q", got)
	}
}

func TestEventsOfTheRealGitea(t *testing.T) {
	h := newHooks(webhook.Options{})
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	gitea := testpeer.StartGitea(t)
	for event, config := range map[string]map[string]string{
		"package": {"url": server.URL + "/hook/registry", "secret": token, "content_type": "json"},
		"push":    {"url": server.URL + "/hook/git", "secret": token, "content_type": "form"},
	} {
		gitea.API(t, "POST", "/user/hooks", map[string]any{"type": "gitea", "active": true, "events": []string{event}, "config": config}, nil)
	}

	repo := gitea.Repo(t, "fleet")
	repo.Commit(t, "main", "Start", map[string]string{"a.txt": "a"})
	testpeer.Eventually(t, "the commit is announced", func() bool {
		return slices.ContainsFunc(h.calls(), func(call string) bool {
			return strings.HasPrefix(call, repo.URL) && strings.HasSuffix(call, " refs/heads/main")
		})
	})

	host := strings.TrimPrefix(gitea.URL, "http://")
	tag, err := name.NewTag(host + "/ops/app:1.0")
	if err != nil {
		t.Fatal(err)
	}
	if err := remote.Write(tag, empty.Image, remote.WithAuth(&authn.Basic{Username: gitea.User, Password: gitea.Token})); err != nil {
		t.Fatal(err)
	}
	testpeer.Eventually(t, "the image is announced", func() bool { return slices.Contains(h.calls(), host+" ops/app 1.0") })
}
