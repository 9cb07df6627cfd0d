package commits

import "testing"

func TestOnlyNewsOfTheRefspecReplacesAnUnsentCommit(t *testing.T) {
	merge := newJournalTable(nil).Merge
	unsent, sent := unsentCommit{"HEAD:staging", "abc"}, unsentCommit{Refspec: "HEAD:staging"}
	for ours, want := range map[unsentCommit]unsentCommit{{}: unsent, sent: sent} {
		if got := merge(journalRecord{Unsent: unsent}, journalRecord{Unsent: ours}).Unsent; got != want {
			t.Errorf("with %+v: got %+v", ours, got)
		}
	}
}
