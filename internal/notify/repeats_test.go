package notify

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
)

func TestQuietPeriodsEnd(t *testing.T) {
	for severity, want := range map[status.Severity]int{status.Info: 24, status.Error: 2} {
		synctest.Test(t, func(t *testing.T) {
			f, sent := newRepeatFilter(nil), 0
			event := &status.Event{Object: objects.New(objects.ImagePolicy), Severity: severity, Message: "again"}
			for range 120 {
				if settle, fresh := f.open(t.Context(), event.Object).claim("chat", event); fresh {
					sent++
					settle(true)
				}
				time.Sleep(time.Minute)
			}
			if sent != want {
				t.Errorf("%s: sent %d times in two hours, want %d", severity, sent, want)
			}
		})
	}
}
