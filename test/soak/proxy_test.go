package soak

import (
	"bytes"
	"context"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

type fault string

const (
	none     fault = ""
	drop     fault = "drop"        // the peer never sees the request
	lose     fault = "lose answer" // the peer acts, and the client never hears
	delay    fault = "delay"       // the request arrives late, even if its sender has died
	truncate fault = "truncate"
	limit    fault = "429"
	fail     fault = "500"
	corrupt  fault = "corrupt blob"
	stale    fault = "stale tags"
)

var (
	// anyRequest holds the faults that fit every request.
	anyRequest = []fault{drop, lose, delay, limit, fail}
	faults     = append([]fault{truncate, corrupt, stale}, anyRequest...)
)

// A proxy stands between tagtide and one peer, and spoils some requests.
type proxy struct {
	URL, Host string
	// writes gets a value, if someone waits for one, as a write goes to the peer.
	writes chan<- struct{}
	peer   http.Handler
	// keepAlive(false) closes each connection after its request.
	keepAlive func(bool)

	mu       sync.Mutex
	random   *rand.Rand
	on       bool
	owed     bool // a fault, so that even a peer with few requests gets one in each round
	spell    fault
	until    time.Time
	oldTags  map[string][]byte
	requests int
	injected map[fault]int
	idle     map[net.Conn]bool
}

func startProxy(t *testing.T, target string, random *rand.Rand, writes chan<- struct{}) *proxy {
	t.Helper()
	to, err := url.Parse(target)
	if err != nil {
		t.Fatal(err)
	}
	quiet := log.New(io.Discard, "", 0)
	p := &proxy{random: random, writes: writes, oldTags: map[string][]byte{}, injected: map[fault]int{}, idle: map[net.Conn]bool{}}
	p.peer = &httputil.ReverseProxy{ErrorLog: quiet, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(to)
		r.Out.Host = r.In.Host // S3 signs it
	}}
	server := httptest.NewUnstartedServer(p)
	server.Config.ErrorLog, server.Config.ConnState = quiet, p.track
	server.Start()
	t.Cleanup(server.Close)
	p.URL, p.Host, p.keepAlive = server.URL, server.Listener.Addr().String(), server.Config.SetKeepAlivesEnabled
	return p
}

// startRelay passes requests on unharmed, and leaves no idle connection at the target.
func startRelay(t *testing.T, target string) string {
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: target})
	relay.Transport, relay.ErrorLog = &http.Transport{DisableKeepAlives: true}, log.New(io.Discard, "", 0)
	server := httptest.NewServer(relay)
	t.Cleanup(server.Close)
	return server.URL
}

func (p *proxy) track(conn net.Conn, state http.ConnState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if state == http.StateIdle || state == http.StateNew {
		p.idle[conn] = true
	} else {
		delete(p.idle, conn)
	}
}

func (p *proxy) idleConnections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle)
}

// closeIdle also closes those that have yet to carry a request, which the server would keep.
func (p *proxy) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.idle {
		conn.Close()
	}
}

func (p *proxy) setFaults(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.on, p.owed = on, on
}

func (p *proxy) counts() (requests int, injected map[fault]int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests, maps.Clone(p.injected)
}

// pick decides a request's fate. A retry hides a lone fault, so some last for a
// spell, and a few of those outlast the store's lease.
func (p *proxy) pick() (fault, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests++
	wait := time.Duration(p.random.Int64N(int64(3 * time.Second)))
	switch {
	case !p.on:
		return none, 0
	case p.owed:
		p.owed = false
		return anyRequest[p.random.IntN(len(anyRequest))], wait
	case time.Now().Before(p.until):
		return p.spell, wait
	case p.random.IntN(20) > 0:
		return none, 0
	}
	p.spell = faults[p.random.IntN(len(faults))]
	switch n := p.random.IntN(100); {
	case n == 0:
		p.until = time.Now().Add(16 * time.Second)
	case n < 12:
		p.until = time.Now().Add(wait)
	}
	return p.spell, wait
}

func (p *proxy) count(f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.injected[f]++
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request, err := io.ReadAll(r.Body)
	if err != nil {
		return // the sender was killed
	}
	f, wait := p.pick()
	switch f {
	case drop:
		p.count(f)
		panic(http.ErrAbortHandler)
	case limit:
		p.count(f)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	case fail:
		p.count(f)
		w.WriteHeader(http.StatusInternalServerError)
		return
	case delay:
		p.count(f)
		time.Sleep(wait)
	}
	p.answer(w, r, p.forward(r, request), f)
}

func (p *proxy) forward(r *http.Request, body []byte) *httptest.ResponseRecorder {
	if r.Method == http.MethodPut && !strings.HasSuffix(r.URL.Path, "/lease") || strings.HasSuffix(r.URL.Path, "/git-receive-pack") {
		select {
		case p.writes <- struct{}{}:
		default:
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	r = r.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(body))
	r.Header.Del("Expect")
	answer := httptest.NewRecorder()
	p.peer.ServeHTTP(answer, r)
	return answer
}

// answer passes the peer's answer on. A fault that does not fit it is not counted.
func (p *proxy) answer(w http.ResponseWriter, r *http.Request, answer *httptest.ResponseRecorder, f fault) {
	body := answer.Body.Bytes()
	whole := answer.Code == http.StatusOK && len(body) > 0
	if whole && strings.HasSuffix(r.URL.Path, "/tags/list") {
		body = p.tags(r.URL.String(), body, f)
	}
	maps.Copy(w.Header(), answer.Header())
	if len(body) > 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	switch {
	case f == lose:
		p.count(f)
		panic(http.ErrAbortHandler)
	case f == truncate && whole:
		p.count(f)
		body = body[:len(body)/2]
	case f == corrupt && whole && strings.Contains(r.URL.Path, "/blobs/"):
		p.count(f)
		body[len(body)/2] ^= 1
	}
	w.WriteHeader(answer.Code)
	_, _ = w.Write(body) // the client may be gone
}

// tags stands for a mirror that lags: a stale answer is the list as it was at the previous one.
func (p *proxy) tags(url string, now []byte, f fault) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, known := p.oldTags[url]
	if !known || f == stale {
		p.oldTags[url] = now
	}
	if !known || f != stale || bytes.Equal(old, now) {
		return now
	}
	p.injected[stale]++
	return old
}
