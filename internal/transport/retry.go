package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/tagtide/tagtide/internal/support/sleep"
)

// retryWaits separate the attempts at a request that met a failure. One that is
// only told to wait may make up to maxAttempts.
var retryWaits = [...]time.Duration{100 * time.Millisecond, 400 * time.Millisecond, 1500 * time.Millisecond}

const maxAttempts = 20

// A verdict says whether to make another attempt, and how long to wait first.
type verdict struct {
	again bool
	wait  time.Duration
}

var final = verdict{}

// sendWithRetries returns the outcome of the last attempt.
func (c *call) sendWithRetries() (*http.Response, error) {
	ctx := c.req.Context()
	for {
		arrived := time.Now()
		if err := c.host.enter(ctx); err != nil {
			if c.body != nil {
				c.body.Close()
			}
			return nil, err
		}
		if c.attempts == 0 {
			c.start = time.Now()
		}
		c.attempts++
		resp, err := c.sendHedged(time.Since(arrived))
		// The verdict comes first, so that the next in the queue sees the host's health.
		next := c.judge(resp, err)
		c.host.leave()
		if !next.again {
			return resp, c.explain(err)
		}

		failure := c.explain(err)
		if resp != nil {
			failure = StatusError(resp)
			Discard(resp)
		}
		if !sleep.For(ctx, next.wait) {
			return nil, failure
		}
		if c.req.GetBody != nil {
			c.body, err = c.req.GetBody()
			if err != nil {
				return nil, err
			}
		}
	}
}

// judge tells the host how an attempt went, and decides what follows.
func (c *call) judge(resp *http.Response, err error) verdict {
	switch {
	case err != nil:
		return c.judgeFailure(err)
	case c.isOverOwnQuota(resp):
		return c.judgeOwnQuota(resp)
	default:
		return c.judgeAnswer(resp)
	}
}

func (c *call) isOverOwnQuota(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests && c.req.Context().Value(ownQuotaKey{}) != nil
}

func (c *call) judgeOwnQuota(resp *http.Response) verdict {
	c.host.heard()
	wait, told := RetryAfter(resp.Header)
	wait = max(wait, shortestPause)
	affordable := c.attempts < maxAttempts && wait <= c.patienceLeft()
	return verdict{again: told && affordable && c.isReplayable(), wait: wait}
}

func (c *call) judgeAnswer(resp *http.Response) verdict {
	paused, waiting := c.host.answered(resp)
	limited := resp.StatusCode == http.StatusTooManyRequests
	failedRead := isServerError(resp.StatusCode) && c.isRead() // a write may have happened
	switch {
	case !limited && !failedRead, !c.isReplayable():
		return final
	case !paused:
		next := c.backOff()
		if !next.again {
			c.host.gaveUp(c.start, nil)
		}
		return next
	case waiting && c.attempts < maxAttempts:
		return verdict{again: true} // entering the host waits out the pause
	default:
		c.host.gaveUp(c.start, StatusError(resp))
		return final
	}
}

func (c *call) judgeFailure(err error) verdict {
	neverSent := isDial(err)
	safeToRepeat := c.isReplayable() && (neverSent || c.isRead())
	switch {
	case isTLS(err): // the fault of one configuration, not of the host
		return final
	case c.req.Context().Err() != nil:
		if c.host.hasHung() {
			c.host.gaveUp(c.start, networkError(c.host.name, c.route, context.DeadlineExceeded))
		}
		return final
	case isTimeout(err):
		c.host.gaveUp(c.start, c.explain(err))
		return final
	case !safeToRepeat:
		return final
	}

	next := c.backOff()
	switch {
	case next.again:
	case neverSent:
		c.host.gaveUp(c.start, c.explain(err))
	default: // one resource may be what breaks the connection
		c.host.gaveUp(c.start, nil)
	}
	return next
}

// backOff counts a failure, and grants the next of retryWaits.
func (c *call) backOff() verdict {
	if c.failures == len(retryWaits) || c.host.isFlaky() {
		return final
	}
	wait := retryWaits[c.failures]
	wait += rand.N(wait / 4)
	c.failures++
	return verdict{again: wait <= c.patienceLeft(), wait: wait}
}

// explain blames the host for err, unless the caller called the request off.
func (c *call) explain(err error) error {
	if err == nil || errors.Is(context.Cause(c.req.Context()), context.Canceled) {
		return err
	}
	return networkError(c.host.name, c.route, err)
}
