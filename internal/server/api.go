package server

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
)

// ParseKind accepts, in any case, any name that kubectl has for a kind that the
// API shows. Those are the kinds with a status: the others may hold secrets.
func ParseKind(name string) (objects.Kind, error) {
	var known []string
	for _, kind := range objects.Kinds(objects.HasStatus) {
		if slices.Contains(kind.Names(), strings.ToLower(name)) {
			return kind, nil
		}
		known = append(known, lower(kind))
	}
	return "", fmt.Errorf("unknown kind %q; use one of %s", name, strings.Join(known, ", "))
}

// listObjects answers with the objects that the token reads, narrowed by the
// parameters kind, namespace and name.
func (s *Server) listObjects(w http.ResponseWriter, r *http.Request) {
	query, kinds := r.URL.Query(), objects.Kinds(objects.HasStatus)
	namespace, name := query.Get("namespace"), query.Get("name")
	if namespace != "" && !mayRead(w, r, namespace) {
		return
	}
	if query.Get("kind") != "" {
		kind, err := ParseKind(query.Get("kind"))
		if err != nil {
			fail(w, r, http.StatusBadRequest, err.Error())
			return
		}
		kinds = []objects.Kind{kind}
	}
	var entries []objects.Entry
	for _, kind := range kinds {
		entries = append(entries, s.opts.Objects.List(kind, namespace)...)
	}
	grant := GrantOf(r)
	entries = slices.DeleteFunc(entries, func(e objects.Entry) bool {
		return !grant.Reads(e.Key.Namespace) || name != "" && e.Key.Name != name
	})
	slices.SortFunc(entries, func(a, b objects.Entry) int { return a.Key.Compare(b.Key) })

	// One object is encoded at a time, as there may be tens of thousands.
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	out := bufio.NewWriterSize(w, 32<<10)
	fmt.Fprint(out, "[")
	for i, e := range entries {
		if i > 0 {
			fmt.Fprint(out, ",\n")
		}
		fmt.Fprintf(out, "%s", encode(e))
	}
	fmt.Fprintln(out, "]")
	_ = out.Flush() // only the connection can fail
}

// urlLogin finds a secret login in a URL, within one JSON string: any login over
// HTTP, and otherwise one with a password. A password may hold a slash, if a
// non-digit before that tells it from a port.
var urlLogin = regexp.MustCompile(`(https?://)` + except(`/`) + `*@` +
	`|(://)` + except(`/:\[`) + `*:\d*(?:` + except(`/\d`) + except(`@`) + `*)?@`)

// urlQuery finds the query of a URL, which may be a signature or a key.
var urlQuery = regexp.MustCompile(`(https?://` + except(`?`) + `*)\?` + except(``) + `*`)

// except matches one character of a word in a JSON string, if it is not in a class.
func except(class string) string { return `(?:[^` + class + `"\\\s]|\\u00[0-9a-f]{2})` }

func encode(e objects.Entry) json.RawMessage {
	data, _ := json.Marshal(e.Object) // API types always encode
	clean := make([]byte, 0, len(data))
	// The expression would cost more than the encoding, and few strings can match it.
	for text := range bytes.SplitAfterSeq(data, []byte(`"`)) {
		if bytes.ContainsRune(text, '@') && bytes.Contains(text, []byte("://")) {
			text = urlLogin.ReplaceAll(text, []byte("$1$2"))
		}
		if bytes.ContainsRune(text, '?') {
			text = urlQuery.ReplaceAll(text, []byte("$1"))
		}
		clean = append(clean, text...)
	}
	return clean
}

// reconcile runs the object that the body names, and answers with the result.
func (s *Server) reconcile(w http.ResponseWriter, r *http.Request) {
	if !GrantOf(r).admin {
		fail(w, r, http.StatusForbidden, "reconcile needs the token that the server has in TAGTIDE_ADMIN_TOKEN")
		return
	}
	var key objects.Key
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<10)).Decode(&key)
	if err == nil {
		key.Kind, err = ParseKind(string(key.Kind))
	}
	if err != nil {
		fail(w, r, http.StatusBadRequest, `the body must be {"kind": ..., "namespace": ..., "name": ...}: `+err.Error())
		return
	}
	entry, exists := s.opts.Objects.Get(key)
	switch {
	case !exists:
		err = objects.ErrNotFound
	case objects.Common(entry.Object).Suspend:
		fail(w, r, http.StatusConflict, key.String()+" is suspended; remove spec.suspend first")
		return
	default:
		entry, err = s.opts.Reconcile(r.Context(), key)
	}
	switch {
	case err == nil:
		writeJSON(w, http.StatusOK, "application/json", encode(entry))
	case errors.Is(err, objects.ErrNotFound):
		fail(w, r, http.StatusNotFound, "there is no "+key.String())
	case errors.Is(err, engine.ErrNotRunHere):
		fail(w, r, http.StatusConflict, fmt.Sprintf("%s: %v", key, err))
	default:
		fail(w, r, http.StatusServiceUnavailable, fmt.Sprintf("%s: %v", key, err))
	}
}
