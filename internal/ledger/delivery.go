package ledger

import (
	"cmp"
	"context"
	"strings"

	"github.com/tagtide/tagtide/internal/objects"
)

// Delivery is how far an automation's commits have come on their way to a refspec's
// destination. Git cannot tell a push that failed from one that a person has undone.
type Delivery struct {
	Refspec string `json:"refspec"`
	// Unsent may be on the push branch, and has not reached the destination. Sent is the last commit that has.
	Unsent string `json:"commit"`
	Sent   string `json:"sent,omitempty"`
}

// automationRecord is what the store holds of one automation's commits.
type automationRecord struct {
	Delivery Delivery `json:"unsent,omitzero"`
	// Branches comes from store format 1, whose commits have no trailers to know them by.
	Branches map[string][]listedCommit `json:"branches,omitempty"`
}

type listedCommit struct {
	Commit string `json:"commit"`
	// Change starts with the commit's parent.
	Change string `json:"change"`
}

func mergeAutomationRecords(stored, ours automationRecord) automationRecord {
	stored.Delivery = cmp.Or(ours.Delivery, stored.Delivery)
	return stored
}

// Automation is what the ledger knows of one automation without Git.
type Automation struct {
	Author
	Delivery Delivery

	ledger *Ledger
	record automationRecord
}

// Automation reads an automation's record. With the store down, it knows only what Git says.
func (l *Ledger) Automation(ctx context.Context, key objects.Key, email string) *Automation {
	record, _, _ := l.deliveries.Load(ctx, key)
	author := Author{Automation: key, Email: email}
	a := &Automation{Author: author, Delivery: record.Delivery, ledger: l, record: record}
	for _, commits := range record.Branches {
		for _, c := range commits {
			if a.listed == nil {
				a.listed = map[string]string{}
			}
			a.listed[c.Commit], _, _ = strings.Cut(c.Change, " ")
		}
	}
	return a
}

// SetDelivery records how far the automation's commits have come.
func (a *Automation) SetDelivery(d Delivery) {
	if d == a.Delivery {
		return
	}
	a.Delivery = d
	a.record.Delivery = d
	a.ledger.deliveries.Save(a.Automation, a.record)
}
