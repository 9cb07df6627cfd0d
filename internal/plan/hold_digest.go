package plan

import (
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/reason"
)

// newerDigest stops a remembered digest from replacing the one that the tag has now,
// which another cluster or a person has written.
func newerDigest(m *Move) (reason.Reason, bool) {
	replacesDigest := m.From.Digest != "" && m.To.Digest != "" && m.From.Digest != m.To.Digest
	if !m.keepsTag() || !replacesDigest || m.OffBlock {
		return free()
	}
	answer, _ := m.ask(DigestOf, m.To.Tag, "")
	if answer.Err != nil {
		return m.couldNot("tell which digest of "+m.To.Tag+" is the newer", answer.Err), true
	}
	if answer.Digest != m.From.Digest {
		return free()
	}
	return reason.New(reason.DigestOutdated, "%s now has the digest in Git, and the policy still has %s", m.To.Tag, m.To.Digest).
		WithFix("set digestReflectionPolicy: Always to follow a tag that is pushed again"), true
}

// digestRequired holds a tag that would be written without the digest that a gate requires.
func digestRequired(m *Move) (reason.Reason, bool) {
	if !m.Choice.RequireDigest || m.Group.CarriesDigest || !m.marksVersion() || m.keepsTag() {
		return free()
	}
	fix := "use a whole reference or :tag@digest, or add a :digest marker"
	if m.Group.Kind == marker.Chart {
		fix = "a chart version cannot carry one, so give this policy a gate without requireDigest"
	}
	return reason.Reason{Code: reason.DigestRequired, Message: m.To.Tag + " is not written: a gate requires its digest beside it", Fix: fix}, true
}
