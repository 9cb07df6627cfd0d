package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/reason"
)

const tokenHelp = `The token, where the server needs one, comes from TAGTIDE_TOKEN, or else from
TAGTIDE_ADMIN_TOKEN or TAGTIDE_READ_TOKEN.`

// serverFlags say how to reach a running server's API, and which namespace is meant.
type serverFlags struct {
	url, caFile, namespace string
	timeout                time.Duration
}

func (f *serverFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "server", "http://"+defaultListen, "`URL` of the server")
	flags.StringVar(&f.caFile, "ca-file", "", "PEM `file` with the authority of the server's certificate")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "`namespace` of the objects")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Second, "`time` to wait for the answer")
}

// object splits NAME or NAMESPACE/NAME.
func (f *serverFlags) object(arg string) (namespace, name string) {
	if namespace, name, ok := strings.Cut(arg, "/"); ok {
		return namespace, name
	}
	return f.namespace, arg
}

// list returns the server's objects, and its answer as it came. An empty argument matches all.
func (f *serverFlags) list(ctx context.Context, kind, namespace, name string) (rows []objectRow, answer json.RawMessage, err error) {
	query := url.Values{"kind": {kind}, "namespace": {namespace}, "name": {name}}
	if answer, err = f.call(ctx, http.MethodGet, "/api/v1/objects?"+query.Encode(), nil); err != nil {
		return nil, nil, err
	}
	if err := json.Unmarshal(answer, &rows); err != nil {
		return nil, nil, fmt.Errorf("the server's answer: %w", err)
	}
	return rows, answer, nil
}

// call returns the JSON that the server answers with.
func (f *serverFlags) call(ctx context.Context, method, path string, body []byte) (json.RawMessage, error) {
	var config transport.Config
	if f.caFile != "" {
		var err error
		if config.CA, err = os.ReadFile(f.caFile); err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
	}
	roundTripper, err := transport.NewPool(transport.Options{Patience: f.timeout + time.Second}).Transport(config)
	if err != nil {
		return nil, fmt.Errorf("--ca-file %s: %w", f.caFile, err)
	}
	base := strings.TrimSuffix(f.url, "/")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	shown := transport.Redact(base)

	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("--server %s is not a URL", shown)
	}
	if token := cmp.Or(os.Getenv("TAGTIDE_TOKEN"), os.Getenv("TAGTIDE_ADMIN_TOKEN"), os.Getenv("TAGTIDE_READ_TOKEN")); token != "" {
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	}
	resp, err := (&http.Client{Transport: roundTripper}).Do(req)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, fmt.Errorf("%s has not answered within %s, and may still be at work; raise --timeout", shown, f.timeout)
	} else if why, _ := reason.Of(err); why.Code == reason.HostUnreachable {
		return nil, why.WithFix("start tagtide serve, or pass --server").Err(err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", shown, errors.Unwrap(err)) // without the whole request URL
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", shown, err)
	case resp.StatusCode == http.StatusUnauthorized:
		return nil, fmt.Errorf("%s needs a valid token; set TAGTIDE_TOKEN", shown)
	case resp.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%s answered %s: %.500s", shown, resp.Status, bytes.TrimSpace(answer))
	case !json.Valid(answer):
		return nil, fmt.Errorf("%s did not answer with JSON; check that --server names tagtide's --listen address", shown)
	}
	return answer, nil
}
