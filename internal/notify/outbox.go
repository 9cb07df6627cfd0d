package notify

import (
	"context"
	"sync"
)

// outboxSize bounds what a dead destination holds in memory.
const outboxSize = 10_000

type letter struct {
	event  fluxEvent
	settle func(delivered bool)
}

// An outbox delivers to one destination, in order. It has a goroutine only
// while it holds letters.
type outbox struct {
	notifier *Notifier
	name     string
	// find is asked for each letter, so edits count at once. It returns nil for
	// a destination that is suspended.
	find func(context.Context) (*endpoint, error)

	mu      sync.Mutex
	letters []letter
	busy    bool

	problem string // the last one logged; only the goroutine touches it
}

func (n *Notifier) newOutbox(name string, find func(context.Context) (*endpoint, error)) *outbox {
	return &outbox{notifier: n, name: name, find: find}
}

// put queues a letter. A full outbox drops its oldest.
func (o *outbox) put(ctx context.Context, l letter) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.letters) == outboxSize {
		o.shift().settle(false)
		o.notifier.dropped.Add(1)
	}
	o.letters = append(o.letters, l)
	if !o.busy {
		o.busy = true
		o.notifier.workers.Go(func() { o.drain(ctx) })
	}
}

func (o *outbox) shift() letter {
	first := o.letters[0]
	o.letters[0], o.letters = letter{}, o.letters[1:]
	return first
}

func (o *outbox) next() (letter, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.busy = len(o.letters) > 0
	if !o.busy {
		return letter{}, false
	}
	return o.shift(), true
}

func (o *outbox) drain(ctx context.Context) {
	var failure error
	open := o.notifier.open
	for l, ok := o.next(); ok; l, ok = o.next() {
		var to *endpoint
		if failure == nil || open.Err() == nil {
			to, failure = o.find(ctx)
			if to != nil {
				failure = to.deliver(ctx, open, l.event)
			}
			o.report(failure)
		}
		l.settle(to != nil && failure == nil)
		if failure != nil && open.Err() != nil {
			o.notifier.lost.Add(1)
		}
	}
}

// report logs a problem when it starts, changes and ends.
func (o *outbox) report(err error) {
	log := o.notifier.opts.Log
	switch {
	case err == nil && o.problem != "":
		o.problem = ""
		log.Info("notifications are no longer failing", "to", o.name)
	case err != nil && err.Error() != o.problem:
		o.problem = err.Error()
		log.Warn("a notification was not delivered", "to", o.name, "error", o.problem)
	}
}
