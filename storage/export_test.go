package storage

import "time"

// WithLease returns o with another duration for a lease on S3.
func (o Options) WithLease(duration time.Duration) Options {
	o.leaseDuration = duration
	return o
}
