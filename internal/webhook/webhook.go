// Package webhook turns the push events of registries and Git forges into hints
// to look again. Nothing in a payload is believed: it only names what to scan.
package webhook

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/time/rate"
)

const (
	maxBody     = 3 << 20
	bodyTimeout = 30 * time.Second
	// Failed attempts beyond this rate get 429, and are not logged.
	failureBurst, failuresPerSecond = 20, 1
)

// Options configures the handler.
type Options struct {
	// Token is the one secret of all senders. Without it the routes are off.
	Token string
	// Pushed wakes what follows a repository, and returns how many objects that
	// is. The host is "" if the sender names none, and the tag is "" for a
	// signature or an untagged manifest. It must not block.
	Pushed func(host, repository, tag string) int
	// GitPushed does the same for a full ref of the repository with these URLs.
	GitPushed func(urls []string, ref string) int
	// Names says by which names clients pull from Nexus and Artifactory.
	Names []Mapping
	// Google admits Pub/Sub's ID tokens.
	Google Google
	// Transport fetches Google's keys. Nil selects the default.
	Transport http.RoundTripper
	// Log may be nil.
	Log *slog.Logger
	// Observe, if set, is told of each request. The outcome is woken, unmatched,
	// ignored, invalid, unauthorized or throttled. Neither value is the sender's text.
	Observe func(sender, outcome string)
}

type handler struct {
	Options
	google   *oidc.IDTokenVerifier // nil unless configured
	failures *rate.Limiter
}

// New returns the handler of /hook/registry and /hook/git.
func New(o Options) http.Handler {
	if o.Token == "" {
		return http.NotFoundHandler()
	}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.Observe == nil {
		o.Observe = func(string, string) {}
	}
	h := &handler{
		Options:  o,
		google:   o.Google.verifier(o.Transport),
		failures: rate.NewLimiter(failuresPerSecond, failureBurst),
	}
	mux := http.NewServeMux()
	mux.Handle("POST /hook/registry", h.route(h.registryEvent))
	mux.Handle("POST /hook/git", h.route(h.gitEvent))
	mux.HandleFunc("OPTIONS /hook/registry", h.handshake)
	return mux
}

// A receipt is the answer to an authenticated event. Senders show it in their
// delivery logs, where people look when a hook seems to do nothing.
type receipt struct {
	Sender string `json:"sender"`
	Pushes int    `json:"pushes"`
	Woken  int    `json:"woken"`
}

const unknownSender = "unknown"

func (r receipt) outcome() string {
	switch {
	case r.Woken > 0:
		return "woken"
	case r.Pushes > 0:
		return "unmatched"
	}
	return "ignored"
}

func (h *handler) route(act func(http.Header, []byte) (receipt, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, ok := h.admit(w, r)
		if !ok {
			return
		}
		result, err := act(r.Header, body)
		if err != nil {
			h.Observe(result.Sender, "invalid")
			h.Log.Warn("webhook is not valid JSON of its kind",
				"path", r.URL.Path, "sender", result.Sender, "error", err)
			http.Error(w, "the body is not a JSON event: "+err.Error(), http.StatusBadRequest)
			return
		}
		h.Observe(result.Sender, result.outcome())
		h.Log.Debug("webhook", "path", r.URL.Path, "sender", result.Sender,
			"pushes", result.Pushes, "woken", result.Woken)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusAccepted)
		_ = json.NewEncoder(w).Encode(result) // the work is done, even if the sender has left
	}
}

// admit returns the event in an authenticated request, or answers the request.
func (h *handler) admit(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	known := h.hasToken(r) || h.fromGoogle(r)
	if !known && !hasSignature(r.Header) {
		h.reject(w, r)
		return nil, false
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout)) // only a test's recorder has none
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		h.Observe(unknownSender, "invalid")
		http.Error(w, "the body is over 3 MiB", http.StatusRequestEntityTooLarge)
		return nil, false
	}
	if err != nil {
		h.Observe(unknownSender, "invalid")
		http.Error(w, "the body was cut short", http.StatusBadRequest)
		return nil, false
	}
	// GitHub signs a form as it is sent, and Gitea signs the JSON inside it.
	event := unwrapForm(r.Header, body)
	if !known && !h.signed(r.Header, body) && (len(event) == len(body) || !h.signed(r.Header, event)) {
		h.reject(w, r)
		return nil, false
	}
	return event, true
}

// reject counts a failure only after it has failed, so that no flood can lock out a real sender.
func (h *handler) reject(w http.ResponseWriter, r *http.Request) {
	if !h.failures.Allow() {
		h.Observe(unknownSender, "throttled")
		w.Header().Set("Retry-After", "1")
		w.Header().Set("Connection", "close")
		http.Error(w, "too many failed attempts", http.StatusTooManyRequests)
		return
	}
	h.Observe(unknownSender, "unauthorized")
	h.Log.Warn("webhook refused: its secret is missing or is not TAGTIDE_WEBHOOK_TOKEN",
		"path", r.URL.Path, "from", r.RemoteAddr)
	w.Header().Set("WWW-Authenticate", `Basic realm="tagtide"`)
	http.Error(w, "the secret is missing or wrong", http.StatusUnauthorized)
}

// handshake gives the consent that a CloudEvents sender asks for before it delivers.
func (h *handler) handshake(w http.ResponseWriter, r *http.Request) {
	if !h.hasToken(r) {
		h.reject(w, r)
		return
	}
	w.Header().Set("Allow", "OPTIONS, POST")
	if origin := r.Header.Get("WebHook-Request-Origin"); origin != "" {
		w.Header().Set("WebHook-Allowed-Origin", origin)
		w.Header().Set("WebHook-Allowed-Rate", "*")
	}
}

// unwrapForm returns the JSON of GitHub's and Gitea's form encoding, and any other body as it is.
func unwrapForm(header http.Header, body []byte) []byte {
	maySendForm := header.Get("X-GitHub-Event") != "" || giteaEventName(header) != ""
	if !maySendForm || !bytes.HasPrefix(body, []byte("payload=")) {
		return body
	}
	form, _ := url.ParseQuery(string(body)) // a broken form fails as JSON
	return []byte(form.Get("payload"))
}
