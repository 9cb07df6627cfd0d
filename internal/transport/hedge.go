package transport

import (
	"context"
	"net/http"
	"time"
)

// repeatAfter is how long a read goes unanswered before it is sent again.
const repeatAfter = 20 * time.Second

// sendHedged makes one attempt. A read that gets no answer is sent again beside
// it, and whichever is answered first counts: a peer that swallowed it is noticed
// long before the timeout, and one that is only slow still has its full time.
func (c *call) sendHedged(queued time.Duration) (*http.Response, error) {
	ctx, cancelFirst := context.WithCancelCause(c.req.Context())
	if !c.isRead() || c.hasBody() {
		return c.exchange(ctx, cancelFirst, c.next, queued)
	}

	wanted, stopRepeating := context.WithCancel(c.req.Context())
	defer stopRepeating()
	repeated := make(chan *http.Response, 1)
	timer := time.AfterFunc(repeatAfter, func() {
		resp := c.repeat(wanted) //nolint:bodyclose // sendHedged returns it
		if resp != nil {
			cancelFirst(nil)
		}
		repeated <- resp
	})
	first, err := c.exchange(ctx, cancelFirst, c.next, queued)
	if timer.Stop() {
		return first, err
	}

	stopRepeating()
	second := <-repeated
	if second == nil {
		return first, err
	}
	if first != nil {
		first.Body.Close()
	}
	return second, nil
}

// repeat sends the request on a new connection, at most once in repeatAfter,
// until the host serves it. It returns nil if wanted or the patience ends first.
func (c *call) repeat(wanted context.Context) *http.Response {
	for {
		arrived := time.Now()
		if err := c.host.repeats.Acquire(wanted, 1); err != nil {
			return nil
		}
		if c.patienceLeft() <= 0 {
			c.host.repeats.Release(1)
			return nil
		}
		turn, endTurn := context.WithTimeout(wanted, repeatAfter)
		resp := c.repeatOnce(turn, time.Since(arrived))
		c.host.repeats.Release(1)
		if resp != nil {
			endTurn()
			return resp
		}
		<-turn.Done()
		endTurn()
	}
}

// repeatOnce returns an answer that came within turn. Its body outlives that.
func (c *call) repeatOnce(turn context.Context, queued time.Duration) *http.Response {
	if pause, err := c.host.admit(); pause > 0 || err != nil {
		return nil
	}
	ctx, cancel := context.WithCancelCause(c.req.Context())
	detach := context.AfterFunc(turn, func() { cancel(nil) })
	resp, err := c.exchange(ctx, cancel, c.fresh, queued)
	if err != nil {
		return nil
	}
	inTime := detach()
	if inTime && StatusError(resp) == nil {
		return resp
	}
	if !c.isOverOwnQuota(resp) {
		c.host.answered(resp) // it may ask for a pause
	}
	resp.Body.Close()
	return nil
}
