package scaffold

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

var (
	generatedHeader = regexp.MustCompile(`\A\x{feff}?(?:\s*(?:---\r?|#.*)\n)*?\s*#.*DO NOT EDIT`)
	markerAfter     = regexp.MustCompile(`#.*\$(image|chart)policy`)
	markerAbove     = regexp.MustCompile(`^\x{feff}?\s*#+\s*\{[^#]*\$(image|chart)policy`)
)

// freeze finds the files to which no comment may be added: it would be lost,
// or would show in what is deployed.
func (r *repository) freeze() {
	for _, f := range r.files {
		if generatedHeader.Match(f.data) {
			f.frozen = reason.New(reason.NoRoomForMarker, "the file is generated, so a marker would be lost").WithFix("mark the value in its source")
		}
		for _, doc := range f.docs() {
			if yamltext.Get(doc, "sops", "mac") != nil {
				f.frozen = reason.New(reason.SOPSChecksum, "the file is encrypted with SOPS, and is left alone").WithFix("move the value to a plain file")
			}
			r.freezeGeneratorInputs(f, doc)
		}
		r.freezeChartFile(f)
	}
}

func (r *repository) freezeGeneratorInputs(f *file, doc *yaml.Node) {
	for _, generator := range slices.Concat(yamltext.Items(doc, "configMapGenerator"), yamltext.Items(doc, "secretGenerator")) {
		for _, entry := range yamltext.Items(generator, "files") {
			name := entry.Value[strings.LastIndex(entry.Value, "=")+1:]
			if input := r.byPath[path.Join(path.Dir(f.path), name)]; input != nil {
				input.frozen = reason.New(reason.NoRoomForMarker, "%s copies this file into an object, comments and all, so a marker would roll it out again", f.path).
					WithFix("add the marker yourself when a rollout suits you")
			}
		}
	}
}

func (r *repository) freezeChartFile(f *file) {
	dir, inner, ok := r.chartOf(f.path)
	if !ok {
		return
	}
	if outer, at, nested := r.chartOf(dir); nested && at == "charts/"+path.Base(dir) {
		for _, dep := range yamltext.Items(r.byPath[path.Join(outer, "Chart.yaml")].root(), "dependencies") {
			if yamltext.String(dep, "name") == path.Base(dir) && !isLocalRepository(yamltext.String(dep, "repository")) {
				f.frozen = reason.New(reason.NoRoomForMarker, "the file belongs to a downloaded chart, so a marker would be lost").
					WithFix("set the value in the parent chart's values.yaml")
			}
		}
	}
	switch {
	case inner == "Chart.yaml" || inner == "requirements.yaml" || strings.Contains(inner, "values") && !isTemplate(inner) || overrideFile.MatchString(inner):
	case isTemplate(inner), bytes.Contains(r.templates(dir), []byte(".Files")):
		f.frozen = inChartOutput
	}
}

var inChartOutput = reason.New(reason.NoRoomForMarker, "Helm renders this file, so a marker would change its output").
	WithFix("move the value to values.yaml and run init again")

func isTemplate(inChart string) bool {
	return strings.HasPrefix(inChart, "templates/") || strings.HasPrefix(inChart, "crds/")
}

// lineStart returns the start of the line that holds offset.
func (f *file) lineStart(offset int) int {
	if i := bytes.LastIndexAny(f.data[:offset], "\r\n"); i >= 0 {
		return i + 1
	}
	return len(f.data) - len(bytes.TrimPrefix(f.data, []byte(yamltext.BOM)))
}

// around returns the line before a value's, and the rest of its own line.
func (f *file) around(v value) (above, after string) {
	before := bytes.TrimSuffix(bytes.TrimSuffix(f.data[:f.lineStart(v.start)], []byte("\n")), []byte("\r"))
	end, _ := yamltext.LineEnd(f.data, v.end)
	return string(before[bytes.LastIndexAny(before, "\r\n")+1:]), string(f.data[v.end:end])
}

func (f *file) isMarked(v value) bool {
	above, after := f.around(v)
	return markerAfter.MatchString(after) || markerAbove.MatchString(above)
}

// obstacles says, for each finding, why its markers cannot be added, if so. It
// tries them all at once, so that init writes no marker that would be dead or refused.
func (f *file) obstacles(findings []*finding) []reason.Reason {
	const trial = "tagtide-trial"
	all := make([]reason.Reason, len(findings))
	tried := map[string]int{}
	var edits []yamltext.Edit
	for i, found := range findings {
		if all[i] = cmp.Or(f.frozen, f.crowded(found)); all[i].Code != "" {
			continue
		}
		policy := "p" + strconv.Itoa(i)
		tried[policy] = i
		all[i] = reason.New(reason.NoRoomForMarker, "a marker would not work on the version of %s", found.name).
			WithFix("write it as a plain value on one line and run init again")
		for _, v := range found.values {
			edits = append(edits, f.markerEdits(v, found.kind, setterOf(trial, policy, v))...)
		}
	}
	if len(edits) == 0 {
		return all
	}
	for _, g := range marker.Scan(f.path, yamltext.Splice(f.data, edits)).Groups {
		if i, ok := tried[g.Policy]; ok && g.Namespace == trial && len(g.Markers) == len(findings[i].values) {
			all[i] = g.Refusal
		}
	}
	return all
}

// crowded says what stands where a marker would go, unless that is a comment that can move.
func (f *file) crowded(found *finding) reason.Reason {
	for _, v := range found.values {
		above, after := f.around(v)
		code, comment := splitComment(after)
		switch {
		case f.text == nil:
		case strings.Trim(code, " \t,") != "":
			return reason.New(reason.NoRoomForMarker, "the version of %s does not end its line", found.name).
				WithFix("give it a line of its own and run init again")
		case comment != "" && (directive.MatchString(comment) || renovateComment.MatchString(above) || !f.startsItsLine(v)):
			return reason.New(reason.NoRoomForMarker, "the line of %s has a comment that may have to stay there, and a marker must be the whole comment", found.name).
				WithFix("move the comment to the line above and run init again")
		}
	}
	return reason.Reason{}
}

// directive matches the comments that another tool may read, and that mean
// something only on their own line: "kpt-set: ${tag}", "x-release-please-version".
var directive = regexp.MustCompile(`[{$=]|^#+\s*(\S*[:@_-]|yamllint|no(qa|sec|semgrep|lint))`)

// splitComment cuts the rest of a value's line in two.
func splitComment(after string) (code, comment string) {
	code, _, _ = strings.Cut(after, "#")
	return code, after[len(code):]
}

// startsItsLine reports whether no other value reaches into v's line from above.
func (f *file) startsItsLine(v value) bool {
	start := f.lineStart(v.start)
	if start == f.lineStart(0) {
		return true
	}
	i := f.text.LeafBefore(start - 1)
	if i < 0 {
		return true
	}
	_, end := f.text.Span(f.text.Leaves[i].Node)
	return end <= start
}

func setterOf(namespace, policy string, v value) string {
	return strings.TrimSuffix(namespace+":"+policy+":"+string(v.part), ":")
}

// markerEdits adds a marker above a Dockerfile's instruction, or at the end of a
// YAML value's line. A comment that is there moves to a line above.
func (f *file) markerEdits(v value, kind marker.Kind, setter string) []yamltext.Edit {
	text := fmt.Sprintf(`# {"$%s": %q}`, strings.ToLower(string(kind)), setter)
	if f.text == nil {
		return []yamltext.Edit{f.lineAbove(v, text)}
	}
	_, after := f.around(v)
	code, comment := splitComment(after)
	if comment != "" {
		return []yamltext.Edit{f.lineAbove(v, comment), {Start: v.end + len(code), End: v.end + len(after), Text: text}}
	}
	at := v.end + len(strings.TrimRight(after, " \t"))
	return []yamltext.Edit{{Start: at, End: at, Text: " " + text}}
}

func (f *file) lineAbove(v value, comment string) yamltext.Edit {
	at := f.lineStart(v.start)
	line := f.data[at:v.start]
	indent := line[:len(line)-len(bytes.TrimLeft(line, " \t"))]
	return yamltext.Edit{Start: at, End: at, Text: string(indent) + comment + lineBreak(f.data)}
}

func lineBreak(data []byte) string {
	if bytes.Contains(data, []byte("\r\n")) {
		return "\r\n"
	}
	return "\n"
}
