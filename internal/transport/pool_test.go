package transport

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tagtide/tagtide/internal/testpeer"
	"github.com/tagtide/tagtide/reason"
)

func askWith(t *testing.T, pool *Pool, c Config, address string) error {
	t.Helper()
	rt, err := pool.Transport(c)
	if err != nil {
		t.Fatal(err)
	}
	_, err = ask(t.Context(), rt, "GET", address)
	return err
}

func TestCertificates(t *testing.T) {
	var connections atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	defer server.Close()
	cert := testpeer.CertificatePEM(server)
	der, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})

	// One object's wrong certificates must not fail the host for the others.
	pool := NewPool(Options{OneShot: true})
	wantReason(t, askWith(t, pool, Config{}, server.URL), reason.TLSFailed, "unknown authority")
	wantReason(t, askWith(t, pool, Config{CA: cert}, server.URL), reason.TLSFailed, "client certificate")
	wantReason(t, askWith(t, pool, Config{CA: cert}, strings.Replace(server.URL, "127.0.0.1", "localhost", 1)), reason.TLSFailed, "is not valid")
	if err := askWith(t, pool, Config{InsecureSkipVerify: true, Cert: cert, Key: key}, server.URL); err != nil {
		t.Error(err)
	}
	before := connections.Load()
	for range 5 {
		if err := askWith(t, pool, Config{CA: cert, Cert: cert, Key: key}, server.URL); err != nil {
			t.Error(err)
		}
	}
	if n := connections.Load() - before; n != 1 {
		t.Errorf("five requests under equal configurations used %d connections", n)
	}
	for _, bad := range []Config{{CA: []byte("text")}, {Cert: cert}, {Cert: cert, Key: cert}} {
		if _, err := pool.Transport(bad); err == nil {
			t.Errorf("accepted %+v", bad)
		}
	}
}

func TestProxy(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI != origin+"/x" || r.Header.Get("Proxy-Authorization") == "" || r.UserAgent() != "tagtide" {
			t.Errorf("proxy got %s with %v", r.RequestURI, r.Header)
		}
		w.Header().Set("Ratelimit-Remaining", "76;w=21600")
	}))
	defer proxy.Close()
	var last Exchange
	pool := NewPool(Options{OneShot: true, Observe: func(e Exchange) { last = e }})
	via := func(host string) Config {
		return Config{Proxy: &url.URL{Scheme: "http", Host: host, User: url.UserPassword("me", "hunter2")}}
	}
	err := askWith(t, pool, via(testpeer.FreeAddr(t)), origin+"/x")
	wantReason(t, err, reason.HostUnreachable, "cannot reach the proxy")
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("password in %q", err)
	}
	if err := askWith(t, pool, via(proxy.Listener.Addr().String()), origin+"/x"); err != nil {
		t.Error(err)
	}
	if last.Host != "127.0.0.1:1" || last.Status != 200 || last.Remaining != 76 {
		t.Errorf("observed %+v", last)
	}
}

func TestABodyIsUnzippedOnlyOnRequest(t *testing.T) {
	var stored bytes.Buffer
	zip := gzip.NewWriter(&stored)
	if _, err := io.WriteString(zip, "text"); err != nil || zip.Close() != nil {
		t.Fatal("cannot zip")
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(stored.Bytes())
	}))
	defer server.Close()
	for want, via := range map[string]http.RoundTripper{stored.String(): Default(), "text": Compressed(Default())} {
		resp, err := (&http.Client{Transport: via}).Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestRedact(t *testing.T) {
	for in, want := range map[string]string{
		`Get "https://me:p@ss@host/a?X-Amz-Signature=1": EOF`: `Get "https://host/a": EOF`,
		"https://token@host/repo and ssh://git@other/x":       "https://host/repo and ssh://other/x",
		"oci://host/app@sha256:abc, why?":                     "oci://host/app@sha256:abc, why?",
		"https://me:it's?#odd@host/repo":                      "https://host/repo",
		"https://me:a/b+c@host/repo":                          "https://host/repo",
		"https://host:8443/@scope/x":                          "https://host:8443/@scope/x",
	} {
		if got := Redact(in); got != want {
			t.Errorf("Redact(%q) = %q, want %q", in, got, want)
		}
	}
}
