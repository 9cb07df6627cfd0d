package bench

import (
	"encoding/pem"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tagtide/tagtide/test/harness"
)

const roundTrip = 50 * time.Millisecond

// distance puts servers behind TLS and a slow network. A round trip begins with each new
// connection, and whenever a client speaks after the server has. So handshakes and challenges count.
type distance struct {
	// trust is the environment in which a program accepts the certificate.
	trust []string

	mu    sync.Mutex
	trips []time.Time
}

// front returns the host at which a plain HTTP server is reached from afar.
func (d *distance) front(b *testing.B, host string) string {
	server := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host}))
	server.Listener = distantListener{server.Listener, d}
	server.StartTLS()
	b.Cleanup(server.Close)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	dir := harness.WriteFiles(b, b.TempDir(), map[string]string{"ca.pem": string(certificate)})
	d.trust = []string{"SSL_CERT_FILE=" + filepath.Join(dir, "ca.pem")}
	return server.Listener.Addr().String()
}

func (d *distance) travel() {
	d.mu.Lock()
	d.trips = append(d.trips, time.Now())
	d.mu.Unlock()
	time.Sleep(roundTrip)
}

func (d *distance) tripsBetween(from, to time.Time) (count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, began := range d.trips {
		if began.After(from) && began.Before(to) {
			count++
		}
	}
	return count
}

type distantListener struct {
	net.Listener
	distance *distance
}

func (l distantListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	far := &distantConn{Conn: conn, distance: l.distance}
	far.clientsTurn.Store(true)
	return far, nil
}

type distantConn struct {
	net.Conn
	distance    *distance
	connect     sync.Once
	clientsTurn atomic.Bool
}

func (c *distantConn) Read(p []byte) (int, error) {
	c.connect.Do(c.distance.travel)
	n, err := c.Conn.Read(p)
	if n > 0 && c.clientsTurn.Swap(false) {
		c.distance.travel()
	}
	return n, err
}

func (c *distantConn) Write(p []byte) (int, error) {
	c.clientsTurn.Store(true)
	return c.Conn.Write(p)
}
