package server_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/server"
)

func TestAProxiedRequestIsNotLocal(t *testing.T) {
	g := newRig(t, t.TempDir())
	artifact := g.publish(g.object(objects.HelmChart, "apps", "web"), g.chart("web", "1.0.0", "chart"))
	shut := g.guarded(server.Options{})
	anonymous := g.guarded(server.Options{Access: server.Access{AnonymousRead: true}})
	withTokens := g.guarded(server.Options{Access: g.access(tokens...)})

	for _, header := range []string{
		"Forwarded: for=192.0.2.1", "X-Forwarded-For: 127.0.0.1", "X-Forwarded-For: ", "X-Forwarded-Proto: https",
		"X-Forwarded-Prefix: /a", "X-Real-IP: 192.0.2.1", "Via: 1.1 Caddy", "CF-Connecting-IP: 192.0.2.1",
	} {
		for _, path := range []string{"/", "/dashboard/", "/api/v1/objects", "/helm/apps/index.yaml", "/v2/", "/metrics"} {
			shut.want(http.StatusForbidden, "through a proxy", path, header)
			anonymous.want(http.StatusOK, "", path, header)
		}
		shut.want(http.StatusForbidden, "", reconcileWeb, header)
		anonymous.want(http.StatusForbidden, "", reconcileWeb, header)
		withTokens.want(http.StatusOK, "", reconcileWeb, header, bearer("admin-token"))
		shut.want(http.StatusOK, "", artifact, header)
	}

	// This is all that nginx sends for a bare proxy_pass.
	address := strings.TrimPrefix(shut.base, "http://")
	conn, err := net.Dial("tcp", address)
	g.ok(err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET /api/v1/objects HTTP/1.0\r\nHost: %s\r\nConnection: close\r\n\r\n", address)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	g.ok(err)
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusForbidden {
		t.Errorf("HTTP/1.0 gets %s", answer.Status)
	}
}
