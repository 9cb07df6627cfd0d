package server

import (
	"context"
	"net"
	"net/http"
)

// joiningListener accepts connections for [writeAtOnce].
type joiningListener struct{ *net.TCPListener }

func (l joiningListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &joiningConn{TCPConn: conn}, nil
}

// joiningConn can hold one write back, and send it together with the next. HTTP/1
// writes to a connection from one goroutine at a time.
type joiningConn struct {
	*net.TCPConn
	holdNext bool
	held     []byte
}

func (c *joiningConn) Write(p []byte) (int, error) {
	switch {
	case c.holdNext:
		c.holdNext, c.held = false, append(c.held, p...)
		return len(p), nil
	case len(c.held) == 0:
		return c.TCPConn.Write(p)
	}
	both, before := net.Buffers{c.held, p}, len(c.held)
	c.held = c.held[:0]
	n, err := both.WriteTo(c.TCPConn)
	return max(0, int(n)-before), err
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// writeAtOnce sends a whole body. net/http sends the header and the first 4 kB by
// themselves, and on a plain connection this saves that system call and packet.
func writeAtOnce(w http.ResponseWriter, r *http.Request, body []byte) {
	if c, plain := r.Context().Value(connKey{}).(*joiningConn); plain {
		c.holdNext = true
		defer func() {
			c.holdNext = false
			if len(c.held) > 0 {
				_, _ = c.Write(nil) // net/http's next write or read fails too
			}
		}()
	}
	_, _ = w.Write(body) // only the connection can fail
}
