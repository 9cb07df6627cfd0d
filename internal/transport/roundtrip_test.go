package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tagtide/tagtide/internal/support/sleep"
	"github.com/tagtide/tagtide/reason"
)

// scripted stands in for the network, so that tests run on synctest's clock.
type scripted struct {
	answer func(n int, req *http.Request) (*http.Response, error)
	calls  atomic.Int64
}

func (s *scripted) RoundTrip(req *http.Request) (*http.Response, error) {
	return s.answer(int(s.calls.Add(1)), req)
}

func script(opts Options, answer func(int, *http.Request) (*http.Response, error)) (http.RoundTripper, *scripted) {
	pool, network := NewPool(opts), &scripted{answer: answer}
	pool.standard.next, pool.standard.fresh = network, network
	return pool.Default(), network
}

func reply(status int, retryAfter string) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Retry-After", retryAfter)
	w.WriteHeader(status)
	return w.Result(), nil
}

// hang answers nothing until the request's deadline, or the transport's.
func hang(req *http.Request, patience time.Duration) (*http.Response, error) {
	if err := sleep.Err(req.Context(), patience); err != nil {
		return nil, err
	}
	return nil, context.DeadlineExceeded
}

var errRefused = &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}

// ask returns the status, or the error for a 429, a 5xx or no answer.
func ask(ctx context.Context, rt http.RoundTripper, method, address string) (int, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return 0, err
	}
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	return resp.StatusCode, StatusError(resp)
}

func wantReason(t *testing.T, err error, code reason.Code, text string) {
	t.Helper()
	_, isHost := errors.AsType[*HostError](err)
	if why, _ := reason.Of(err); !isHost || why.Code != code || why.Fix == "" || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (%s), want a host error %s with %q and a fix", err, why.Code, code, text)
	}
}

const origin = "http://127.0.0.1:1"

func TestRetries(t *testing.T) {
	for _, tc := range []struct {
		name, method string
		status       int
		err          error
		calls        int64
	}{
		{"server error", "GET", 502, nil, 4},
		{"broken connection", "HEAD", 0, io.ErrUnexpectedEOF, 4},
		{"client error", "GET", 404, nil, 1},
		{"a write may have happened", "POST", 500, nil, 1},
		{"a write's answer may be lost", "POST", 0, io.ErrUnexpectedEOF, 1},
		{"a write that never left", "POST", 0, errRefused, 4},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt, network := script(Options{}, func(int, *http.Request) (*http.Response, error) {
					if tc.err != nil {
						return nil, tc.err
					}
					return reply(tc.status, "")
				})
				if status, _ := ask(t.Context(), rt, tc.method, origin); status != tc.status || network.calls.Load() != tc.calls {
					t.Errorf("status %d after %d calls, want %d after %d", status, network.calls.Load(), tc.status, tc.calls)
				}
			})
		})
	}
}

func TestLimitedWriteIsSentAgainWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var bodies []string
		rt, _ := script(Options{}, func(n int, req *http.Request) (*http.Response, error) {
			body, _ := io.ReadAll(req.Body)
			bodies = append(bodies, string(body))
			return reply([]int{429, 201}[n-1], "1")
		})
		resp, err := (&http.Client{Transport: rt}).Post(origin, "text/plain", strings.NewReader("data"))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if resp.StatusCode != 201 || !slices.Equal(bodies, []string{"data", "data"}) {
			t.Errorf("status %d, bodies %q", resp.StatusCode, bodies)
		}
	})
}

func TestRetryAfterPausesTheHostAndStopsTheClock(t *testing.T) {
	for _, form := range []string{"20", "Sat, 01 Jan 2000 00:00:20 GMT"} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			rt, _ := script(Options{}, func(n int, req *http.Request) (*http.Response, error) {
				if n == 1 {
					return reply(429, form)
				}
				if waited, other := time.Since(start), req.URL.Port() == "2"; other != (waited == 0) || !other && waited != 20*time.Second {
					t.Errorf("%s was asked after %s", req.URL, waited)
				}
				return reply(200, "")
			})
			var all sync.WaitGroup
			for _, address := range []string{origin + "/a", origin + "/b", "http://127.0.0.1:2"} {
				all.Go(func() {
					ctx, cancel := WithTimeout(t.Context(), time.Second)
					defer cancel()
					if _, err := ask(ctx, rt, "GET", address); err != nil {
						t.Error(err)
					}
				})
				synctest.Wait()
			}
			all.Wait()
		})
	}
}

func TestLongRetryAfterFailsAtOnceUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		rt, network := script(Options{}, func(n int, _ *http.Request) (*http.Response, error) {
			return reply([]int{429, 200}[n-1], "300")
		})
		for range 3 {
			_, err := ask(t.Context(), rt, "GET", origin)
			wantReason(t, err, reason.RateLimited, "429")
			if why, _ := reason.Of(err); why.Until.Sub(start) != 5*time.Minute {
				t.Errorf("until %s", why.Until)
			}
		}
		if network.calls.Load() != 1 || time.Since(start) != 0 {
			t.Errorf("%d calls in %s", network.calls.Load(), time.Since(start))
		}
		time.Sleep(5 * time.Minute)
		if _, err := ask(t.Context(), rt, "GET", origin); err != nil {
			t.Error(err)
		}
	})
}

func TestOwnQuota(t *testing.T) {
	for retryAfter, want := range map[string]time.Duration{"5": 5 * time.Second, "300": 0, "": 0} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			rt, _ := script(Options{}, func(n int, _ *http.Request) (*http.Response, error) {
				return reply([]int{429, 200, 200}[n-1], retryAfter)
			})
			if _, err := ask(OwnQuota(t.Context()), rt, "POST", origin); (err == nil) != (want > 0) {
				t.Errorf("Retry-After %q: %v", retryAfter, err)
			}
			if _, err := ask(t.Context(), rt, "GET", origin); err != nil || time.Since(start) != want {
				t.Errorf("Retry-After %q: the next request got %v after %s", retryAfter, err, time.Since(start))
			}
		})
	}
}

func TestQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		var longestWait time.Duration
		rt, _ := script(Options{PerHost: 1, Observe: func(e Exchange) { longestWait = max(longestWait, e.Queued) }},
			func(_ int, req *http.Request) (*http.Response, error) {
				order = append(order, req.URL.Path)
				if err := sleep.Err(req.Context(), 2*time.Second); err != nil {
					return nil, err
				}
				return reply(200, "")
			})
		abandoned, abandon := context.WithCancel(t.Context())
		var all sync.WaitGroup
		for _, path := range []string{"/1", "/abandoned", "/2", "/3", "/urgent", "/slow"} {
			all.Go(func() {
				parent, limit, want := t.Context(), 3*time.Second, error(nil)
				switch path {
				case "/urgent":
					parent = Urgent(parent)
				case "/abandoned":
					parent, want = abandoned, context.Canceled
				case "/slow":
					limit, want = time.Second, context.DeadlineExceeded
				}
				ctx, cancel := WithTimeout(parent, limit)
				defer cancel()
				if _, err := ask(ctx, rt, "GET", origin+path); !errors.Is(err, want) || !errors.Is(ctx.Err(), want) {
					t.Errorf("%s: got %v and %v, want %v", path, err, ctx.Err(), want)
				}
			})
			synctest.Wait()
		}
		abandon()
		all.Wait()
		if want := []string{"/1", "/urgent", "/2", "/3", "/slow"}; !slices.Equal(order, want) || longestWait != 8*time.Second {
			t.Errorf("order %v and longest wait %s, want %v and 8s", order, longestWait, want)
		}
	})
}

func TestOneShotPassGivesUpOnAFailedHost(t *testing.T) {
	const patience = 20 * time.Second
	for _, tc := range []struct {
		name    string
		answer  func(*http.Request) (*http.Response, error)
		timeout time.Duration
		code    reason.Code
		text    string
	}{
		{"refused", func(*http.Request) (*http.Response, error) { return nil, errRefused }, time.Hour, reason.HostUnreachable, "connection refused"},
		{"hanging", func(r *http.Request) (*http.Response, error) { return hang(r, patience) }, time.Hour, reason.HostUnreachable, "timed out"},
		{"hanging past short timeouts", func(r *http.Request) (*http.Response, error) { return hang(r, patience) }, 3 * time.Second, reason.HostUnreachable, "timed out"},
		{"500", func(*http.Request) (*http.Response, error) { return reply(500, "") }, time.Hour, reason.HostFailing, "500"},
		{"503 with Retry-After", func(*http.Request) (*http.Response, error) { return reply(503, "2") }, time.Hour, reason.HostFailing, "503"},
		{"429", func(*http.Request) (*http.Response, error) { return reply(429, "") }, time.Hour, reason.RateLimited, "429"},
		{"429 with Retry-After", func(*http.Request) (*http.Response, error) { return reply(429, "1") }, time.Hour, reason.RateLimited, "429"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt, _ := script(Options{OneShot: true, Patience: patience}, func(_ int, r *http.Request) (*http.Response, error) { return tc.answer(r) })
				start := time.Now()
				var lanes sync.WaitGroup
				for range 32 {
					lanes.Go(func() {
						for range 20 {
							ctx, cancel := WithTimeout(t.Context(), tc.timeout)
							_, err := ask(ctx, rt, "GET", origin)
							cancel()
							wantReason(t, err, tc.code, tc.text)
						}
					})
				}
				lanes.Wait()
				if took := time.Since(start); took > 30*time.Second {
					t.Errorf("640 requests took %s", took)
				}
			})
		})
	}
}

func TestOneBrokenPathDoesNotCondemnItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := script(Options{OneShot: true}, func(_ int, req *http.Request) (*http.Response, error) {
			switch req.URL.Path {
			case "/500":
				return reply(500, "")
			case "/reset":
				return nil, io.ErrUnexpectedEOF
			}
			return reply(200, "")
		})
		for _, path := range []string{"/500", "/good", "/reset", "/good"} {
			if _, err := ask(t.Context(), rt, "GET", origin+path); (err == nil) != (path == "/good") {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
}

func TestServerRecoversAtOnceOutsideOneShot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := script(Options{}, func(n int, _ *http.Request) (*http.Response, error) {
			if n <= 4 {
				return nil, errRefused
			}
			return reply(200, "")
		})
		_, err := ask(t.Context(), rt, "GET", origin)
		wantReason(t, err, reason.HostUnreachable, "cannot reach 127.0.0.1:1: connection refused")
		if _, err := ask(t.Context(), rt, "GET", origin); err != nil {
			t.Error(err)
		}
	})
}

func TestStalledBodyFailsButASlowOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := script(Options{}, func(_ int, req *http.Request) (*http.Response, error) {
			body, server := io.Pipe()
			go func() {
				for range 5 {
					time.Sleep(50 * time.Second)
					_, _ = server.Write([]byte("x"))
				}
				<-req.Context().Done()
				server.CloseWithError(context.Cause(req.Context()))
			}()
			return &http.Response{StatusCode: 200, Body: body}, nil
		})
		resp, err := (&http.Client{Transport: rt}).Get(origin)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		wantReason(t, err, reason.HostUnreachable, "timed out")
		if string(got) != "xxxxx" {
			t.Errorf("read %q", got)
		}
	})
}

func TestASwallowedReadIsSentAgain(t *testing.T) {
	const never = time.Hour
	for _, tc := range []struct {
		name, method string
		// Requests sent before the outage ends get no answer. Later ones get status, after delay.
		outage, delay time.Duration
		repeatStatus  int
		took          time.Duration
		calls         int64
		answered      bool
	}{
		{"short outage", "GET", time.Second, 0, 200, 20 * time.Second, 2, true},
		{"30 s outage", "HEAD", 30 * time.Second, 0, 200, 40 * time.Second, 3, true},
		{"slow server", "GET", 0, 50 * time.Second, 200, 50 * time.Second, 3, true},
		{"dead server", "GET", never, 0, 200, time.Minute, 3, false},
		{"repeats are refused", "GET", time.Second, 0, 503, time.Minute, 3, false},
		{"write", "POST", time.Second, 0, 200, time.Minute, 1, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				rt, network := script(Options{}, func(n int, req *http.Request) (*http.Response, error) {
					if time.Since(start) < tc.outage {
						return hang(req, time.Minute)
					}
					if err := sleep.Err(req.Context(), tc.delay); err != nil {
						return nil, err
					}
					if n == 1 {
						return reply(200, "")
					}
					return reply(tc.repeatStatus, "")
				})
				_, err := ask(t.Context(), rt, tc.method, origin)
				if took, calls := time.Since(start), network.calls.Load(); took != tc.took || calls != tc.calls || (err == nil) != tc.answered {
					t.Errorf("got %v after %s and %d calls", err, took, calls)
				}
			})
		})
	}
}

func TestRepeatsAreFewButAFullQueueDoesNotStopThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		rt, network := script(Options{}, func(_ int, req *http.Request) (*http.Response, error) {
			if time.Since(start) < 30*time.Second {
				return hang(req, time.Minute)
			}
			return reply(200, "")
		})
		var all sync.WaitGroup
		for range 40 {
			all.Go(func() {
				if _, err := ask(t.Context(), rt, "GET", origin); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(25 * time.Second)
		if n := network.calls.Load(); n != 16+4 {
			t.Errorf("a silent host has %d requests open", n)
		}
		all.Wait()
		if took := time.Since(start); took != 40*time.Second {
			t.Errorf("an outage of 30 s took %s to get over", took)
		}
	})
}

func TestARepeatThatIsToldToWaitPausesItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		rt, _ := script(Options{}, func(n int, req *http.Request) (*http.Response, error) {
			if n == 2 {
				return reply(429, "30")
			}
			if n == 1 {
				time.Sleep(25 * time.Second)
			}
			return reply(200, "")
		})
		for range 2 {
			if _, err := ask(t.Context(), rt, "GET", origin); err != nil {
				t.Fatal(err)
			}
		}
		if took := time.Since(start); took != 50*time.Second {
			t.Errorf("the next request went after %s", took)
		}
	})
}

// A connection that swallowed one request may swallow the next.
func TestARepeatHasAConnectionOfItsOwn(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		var clients sync.Map
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if _, used := clients.LoadOrStore(r.RemoteAddr, true); used {
				t.Errorf("%s: a connection was used again", r.Proto)
			}
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		rt := NewPool(Options{}).newRoundTripper(&tls.Config{InsecureSkipVerify: true}, nil)
		for _, via := range []http.RoundTripper{rt.next, rt.fresh, rt.fresh} {
			if _, err := ask(t.Context(), via, "GET", server.URL); err != nil {
				t.Error(err)
			}
		}
	}
}
