package ledger

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/objects"
)

// The keys of the trailers in which a commit says what it did.
const (
	automationKey = "Tagtide-Automation"
	changeKey     = "Tagtide-Change"
	// PersonKey marks a commit that tagtide made on a person's command, and names the
	// command. It is that person's commit, whatever its author address.
	PersonKey = "Tagtide-Command"
)

// Trailers returns the lines by which an automation knows its commit again.
func Trailers(automation objects.Key, changes []Change) []string {
	var lines []string
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("%s: %s %s -> %s", changeKey, policyWord(c.Policy), refWord(c.From), refWord(c.To)))
	}
	slices.Sort(lines)
	return append([]string{automationKey + ": " + automationWord(automation)}, slices.Compact(lines)...)
}

func automationWord(key objects.Key) string { return key.Namespace + "/" + key.Name }
func policyWord(key objects.Key) string {
	return string(key.Kind) + "/" + key.Namespace + "/" + key.Name
}
func refWord(ref marker.Ref) string { return cmp.Or(ref.String(), "-") }

// claims is what a message says that its commit did.
type claims struct {
	automations []string
	// from and to hold a policy's word and a value's. They are not paired, since a
	// squash joins several steps into one.
	from, to map[[2]string]bool
	// verified holds the Verified trailers.
	verified  []string
	byCommand bool
}

// A squash keeps the trailers of its commits in the middle of its message, perhaps indented.
var trailerLine = regexp.MustCompile(`(?m)^[ \t]*(Tagtide-\w+|Verified): (.*\S)`)

// add takes in the trailers of a message.
func (c *claims) add(message string) {
	if !strings.Contains(message, "Tagtide-") {
		return
	}
	if c.from == nil {
		c.from, c.to = map[[2]string]bool{}, map[[2]string]bool{}
	}
	for _, line := range trailerLine.FindAllStringSubmatch(message, -1) {
		key, value := line[1], strings.Clone(line[2])
		words := strings.Fields(value)
		switch {
		case key == automationKey:
			c.automations = append(c.automations, value)
		case key == changeKey && len(words) == 4:
			c.from[[2]string{words[0], words[1]}] = true
			c.to[[2]string{words[0], words[3]}] = true
		case key == PersonKey:
			c.byCommand = true
		case key == "Verified":
			c.verified = append(c.verified, value)
		}
	}
}

func (c *claims) name(automation objects.Key) bool {
	return slices.Contains(c.automations, automationWord(automation))
}

func (c *claims) cover(change Change) bool {
	policy := policyWord(change.Policy)
	return c.from[[2]string{policy, refWord(change.From)}] && c.to[[2]string{policy, refWord(change.To)}]
}

// signerOf returns who the trailers say has signed a value, or "". Where the
// value lacks the image's name, only one trailer may fit it.
func (c *claims) signerOf(value marker.Ref) string {
	var signers []string
	for _, line := range c.verified {
		reference, signer, _ := strings.Cut(line, " signed by ")
		tagged, digest, _ := strings.Cut(reference, "@")
		colon := strings.LastIndexByte(tagged, ':')
		if colon < 0 {
			continue
		}
		signed := marker.Ref{Name: tagged[:colon], Tag: tagged[colon+1:], Digest: digest}
		asFarAsKnown := marker.Ref{
			Name: cmp.Or(value.Name, signed.Name), Tag: cmp.Or(value.Tag, signed.Tag), Digest: cmp.Or(value.Digest, signed.Digest),
		}
		if asFarAsKnown == signed && !slices.Contains(signers, signer) {
			signers = append(signers, signer)
		}
	}
	if len(signers) != 1 {
		return ""
	}
	return signers[0]
}
