package commits

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/tagtide/tagtide/automation"
	"github.com/tagtide/tagtide/automation/forge"
	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/objects"
)

// A version is what a pull request proposes for one policy.
type version struct {
	Policy objects.Key `json:"policy"`
	Tag    string      `json:"tag"`
	Digest string      `json:"digest,omitempty"`
}

func versionOf(o marker.Outcome) version {
	return version{PolicyOf(o.Kind, o.Namespace, o.Policy), o.To.Tag, o.To.Digest}
}

// versionsOf returns the distinct versions of the updated outcomes, sorted.
func versionsOf(outcomes []marker.Outcome) []version {
	var versions []version
	for _, o := range outcomes {
		if o.State == marker.Updated {
			versions = append(versions, versionOf(o))
		}
	}
	slices.SortFunc(versions, func(a, b version) int {
		return cmp.Or(a.Policy.Compare(b.Policy), cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.Digest, b.Digest))
	})
	return slices.Compact(versions)
}

// A stamp is the hidden comment that ends a pull request's body. The forge thus
// remembers whose a pull request is and what it proposed, whatever becomes of the store.
type stamp struct {
	Automation objects.Key `json:"automation"`
	// Versions is empty in a pull request that tagtide closed itself.
	Versions []version `json:"versions,omitempty"`
	// Template is the generation of the PullRequestTemplate that wrote the text.
	Template int64 `json:"template"`
	// Declined passes refusals on, so that they outlast any number of later pull requests.
	Declined []refusal `json:"declined,omitempty"`
}

// A refusal is a version, and the pull request in which a person declined it.
type refusal struct {
	version
	URL string `json:"url"`
}

// declinedIn returns the versions that people have declined, with where they did.
// A pull request that is at hand speaks for itself: it may have been reopened.
func declinedIn(closed []forge.PullRequest, open forge.PullRequest) map[version]string {
	declined, atHand := map[version]string{}, append(slices.Clone(closed), open)
	for _, pr := range atHand {
		for _, r := range stampOf(pr.Body).Declined {
			if !slices.ContainsFunc(atHand, func(pr forge.PullRequest) bool { return pr.URL == r.URL }) {
				declined[r.version] = r.URL
			}
		}
	}
	for _, pr := range slices.Backward(closed) {
		for _, v := range stampOf(pr.Body).Versions {
			if !pr.Merged {
				declined[v] = pr.URL
			}
		}
	}
	return declined
}

var stampPattern = regexp.MustCompile(`\s*<!-- tagtide:v1 ([A-Za-z0-9+/=]+) -->`)

// stampOf returns a body's last stamp, which is zero if it has none.
func stampOf(body string) stamp {
	var s stamp
	if found := stampPattern.FindAllStringSubmatch(body, -1); found != nil {
		data, err := base64.StdEncoding.DecodeString(found[len(found)-1][1])
		if err != nil || json.Unmarshal(data, &s) != nil {
			return stamp{}
		}
	}
	return s
}

// on returns body with s as its only stamp.
func (s stamp) on(body string) string {
	data, _ := json.Marshal(s) // it holds only strings and numbers
	return fmt.Sprintf("%s\n\n<!-- tagtide:v1 %s -->", stampPattern.ReplaceAllString(body, ""), base64.StdEncoding.EncodeToString(data))
}

// describe returns what the pull request of a branch should say.
func (p *pulls) describe(ctx context.Context, job automation.Job, outcomes []marker.Outcome, refused []refusal) (forge.Proposal, error) {
	updated := slices.DeleteFunc(slices.Clone(outcomes), func(o marker.Outcome) bool { return o.State != marker.Updated })
	versions, spec := versionsOf(updated), p.template.Spec
	proposal := forge.Proposal{Head: job.PushBranch, Base: p.base, Title: defaultTitle(versions), Labels: spec.Labels}
	intro := "Closing this pull request declines these versions: they will not be proposed again. Once you push to its branch, tagtide only adds to it."
	var err error
	if spec.Title != "" {
		if proposal.Title, err = render(spec.Title, p.automation, updated); err != nil {
			return proposal, fmt.Errorf("spec.title: %w", err)
		}
	}
	if spec.Body != "" {
		if intro, err = render(spec.Body, p.automation, updated); err != nil {
			return proposal, fmt.Errorf("spec.body: %w", err)
		}
	}
	proposal.Body = stamp{p.run.Key, versions, p.template.Generation, refused}.on(intro + "\n\n" + p.table(ctx, updated))
	return proposal, nil
}

func defaultTitle(versions []version) string {
	var names []string
	for _, v := range versions {
		names = append(names, v.Policy.Name+" to "+v.Tag)
	}
	if names = slices.Compact(names); len(names) > 3 {
		return fmt.Sprintf("Update %s and %d more", strings.Join(names[:2], ", "), len(names)-2)
	}
	return "Update " + strings.Join(names, ", ")
}

// digestPatience bounds the look-ups for one table.
const digestPatience = 5 * time.Second

func (p *pulls) table(ctx context.Context, updated []marker.Outcome) string {
	rows := []string{"| Policy | File | Old | New | Digest | Signer | Age |", "|---|---|---|---|---|---|---|"}
	// A digest that is neither written nor checked is only for the reader, who can do without it.
	lookUp, cancel := context.WithTimeout(ctx, digestPatience)
	defer cancel()
	for _, o := range updated {
		// Only a policy with a choice updates a value.
		policy := PolicyOf(o.Kind, o.Namespace, o.Policy)
		choice := p.decider.Standing(ctx, policy).Choice
		digest := cmp.Or(o.To.Digest, choice.Checked)
		if digest == "" && lookUp.Err() == nil {
			digest, _ = p.decider.Resolve(lookUp, policy, choice.Tag)
		}
		// Only an age gate keeps a clock. Without one, the tag is at least as old as the news of it.
		seen, age := cmp.Or(choice.FirstSeen, choice.Noticed, time.Now()), "%s, since %s"
		if choice.FirstSeen.IsZero() {
			age = "at least " + age
		}
		age = fmt.Sprintf(age, duration.HumanDuration(time.Since(seen)), seen.UTC().Format(time.RFC3339))
		cells := []string{
			o.Namespace + "/" + o.Policy, objects.Origin{File: o.File, Line: o.Line}.String(), shortDigest(o.Old), shortDigest(o.New),
			digest, cmp.Or(strings.TrimPrefix(choice.Signers(), "signed by "), "not checked"), age,
		}
		for i, cell := range cells {
			cells[i] = codeCell(cell)
		}
		rows = append(rows, "| "+strings.Join(cells, " | ")+" |")
	}
	return strings.Join(rows, "\n")
}

var digestPattern = regexp.MustCompile(`(@sha256:[0-9a-f]{12})[0-9a-f]{52}`)

// shortDigest shortens the digest in a value, which has a column of its own.
func shortDigest(value string) string { return digestPattern.ReplaceAllString(value, "$1…") }

var cellEscaper = strings.NewReplacer("`", "'", `\`, "/", "|", `\|`, "\r", " ", "\n", " ")

// codeCell returns text as a table cell in which it can be neither markup nor a mention.
func codeCell(text string) string {
	if text == "" {
		return "–"
	}
	return "`" + cellEscaper.Replace(text) + "`"
}
