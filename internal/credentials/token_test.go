package credentials

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestATokenOutlastsAFailedRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var outage error
		hourly := &token[string]{timeout: time.Second, retry: time.Minute, fetch: func(context.Context) (string, time.Duration, error) {
			if outage != nil {
				return "", 0, outage
			}
			return time.Now().UTC().Format("15:04"), time.Hour, nil
		}}
		down := errors.New("down")
		for _, step := range []struct {
			wait   time.Duration
			outage error
			want   string
		}{
			{0, nil, "00:00"}, {50 * time.Minute, down, "00:00"}, {time.Minute, nil, "00:51"},
			{59*time.Minute + 30*time.Second, down, "00:51"}, {30 * time.Second, down, ""},
		} {
			time.Sleep(step.wait)
			outage = step.outage
			if got, err := hourly.get(t.Context()); got != step.want || (err != nil) != (step.want == "") {
				t.Errorf("at %s: got %q, %v; want %q", time.Now().UTC().Format(time.TimeOnly), got, err, step.want)
			}
		}
	})
}
