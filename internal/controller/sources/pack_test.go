package sources

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tagtide/tagtide/reason"
)

type slowReader struct{}

func (slowReader) Read([]byte) (int, error) {
	time.Sleep(time.Hour)
	return 0, io.EOF
}

func TestWorkIsTimedButWaitingIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work := startWork(t.Context(), 3*time.Second)
		defer work.stop()
		time.Sleep(2 * time.Second)
		if _, err := io.ReadAll(work.waitingFor(slowReader{})); err != nil || work.Err() != nil {
			t.Fatalf("after a slow download: %v, %v", err, work.Err())
		}
		time.Sleep(2 * time.Second)
		if !errors.Is(context.Cause(work), errWorkTimeout) {
			t.Errorf("after four seconds of work: %v", work.Err())
		}
	})
}

func TestWithBuild(t *testing.T) {
	for in, want := range map[[2]string]string{
		{"v1.2.3", ""}: "v1.2.3", {"v1.2.3", "4"}: "1.2.3+4", {"1.2", "1"}: "1.2.0+1",
		{"1.2.3-rc.1+old", "0123456789ab.2"}: "1.2.3-rc.1+0123456789ab.2",
	} {
		if got, err := withBuild(in[0], in[1]); err != nil || got != want {
			t.Errorf("withBuild%q = %s, %v; want %s", in, got, err, want)
		}
	}
	_, err := withBuild("latest", "1")
	if why, _ := reason.Of(err); why.Code != reason.InvalidChartBuild {
		t.Errorf("a version that is no semver: %v", err)
	}
}
