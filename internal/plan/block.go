package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/tagtide/tagtide/reason"
)

// Block names versions that are never chosen, and that Git moves off.
type Block struct {
	// Name is how reasons call it, such as "Block apps/inc-42".
	Name      string
	Namespace string
	// Subject is that of a [Policy]. Only a Block that has Err may leave it empty, for any.
	Subject string
	// Any of Tag, Range and Digest that matches blocks a version.
	Tag, Digest string
	Range       *semver.Constraints
	// Paths is empty for everywhere.
	Paths  Paths
	Reason string
	// Err says why the Block cannot be used. It then holds all that it might cover.
	Err error
}

// Blocks is a list of them.
type Blocks []Block

// On returns those that concern a policy's markers in a file. With no file, it
// returns those that hold everywhere.
func (all Blocks) On(namespace, subject, file string) Blocks {
	var found Blocks
	for _, b := range all {
		if b.concerns(namespace, subject) && b.covers(file) {
			found = append(found, b)
		}
	}
	return found
}

func (b Block) concerns(namespace, subject string) bool {
	return b.reaches(namespace) && (b.Subject == "" || b.Subject == subject)
}

// reaches is true of every namespace for a Block whose own cannot be read.
func (b Block) reaches(namespace string) bool { return b.Namespace == "" || b.Namespace == namespace }

func (b Block) covers(file string) bool {
	return len(b.Paths) == 0 || file != "" && b.Paths.Cover(file)
}

// NameDigests reports whether it takes a version's digest to tell if they block it.
func (all Blocks) NameDigests() bool {
	return slices.ContainsFunc(all, func(b Block) bool { return b.Err == nil && b.Digest != "" })
}

// Refuse says why a version is blocked. Its tag or digest may be empty.
func (all Blocks) Refuse(tag, digest string) (why reason.Reason, blocked bool) {
	for _, b := range all {
		version := tag
		switch {
		case b.Err != nil:
			continue
		case tag != "" && b.namesTag(tag):
		case digest != "" && digest == b.Digest:
			version = strings.TrimPrefix(tag+"@"+digest, "@")
		default:
			continue
		}
		why = reason.New(reason.Blocked, "%s is blocked by %s", version, b.Name).
			WithFix("lift the Block, or wait for a newer version")
		if b.Reason != "" {
			why.Message += " (" + strings.Join(strings.Fields(b.Reason), " ") + ")"
		}
		return why, true
	}
	return reason.Reason{}, false
}

// namesTag holds a range against the version in a tag too, so that 1.2.x blocks 1.2.0-alpine.
func (b Block) namesTag(tag string) bool {
	if tag == b.Tag {
		return true
	}
	if b.Range == nil {
		return false
	}
	for _, text := range []string{tag, dottedVersion.FindString(tag)} {
		if v, err := semver.NewVersion(text); err == nil && b.Range.Check(v) {
			return true
		}
	}
	return false
}

// Fingerprint differs between any two lists that block different things, or say so differently.
func (all Blocks) Fingerprint() string {
	var text strings.Builder
	for _, b := range all {
		words := []string{b.Name, b.Namespace, b.Subject, b.Tag, b.Digest, b.Reason}
		fmt.Fprintf(&text, "%q %q %v %v\n", words, b.Paths, b.Range, b.Err)
	}
	return text.String()
}
