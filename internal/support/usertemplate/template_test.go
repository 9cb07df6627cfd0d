package usertemplate

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
)

type change struct{ OldValue, NewValue, Setter string }

func (c change) String() string { return c.OldValue + " -> " + c.NewValue }

type report struct {
	Changes []change
	Files   map[string][]change
	Values  map[string]string
	Nothing any
}

func (r report) Copy() []change { return slices.Clone(r.Changes) }

func reportOf(changes int) report {
	r := report{Files: map[string][]change{}, Values: map[string]string{"env": "prod"}}
	for i := range changes {
		image := fmt.Sprintf("ghcr.io/shop/app-%d", i*7919%changes)
		c := change{image + ":1.0.0", image + ":1.1.0", fmt.Sprintf("team-%d:app", i%50)}
		file := fmt.Sprintf("apps/%d.yaml", i/2)
		r.Changes = append(r.Changes, c)
		r.Files[file] = append(r.Files[file], c)
	}
	return r
}

func render(ctx context.Context, text string, data any) (string, error) {
	parsed, err := Parse("message", text)
	if err != nil {
		return "", err
	}
	return parsed.Execute(ctx, data)
}

func renderPlainly(text string, data any) (string, error) {
	parsed, err := template.New("message").Funcs(sprig.HermeticTxtFuncMap()).Parse(text)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	err = parsed.Execute(&out, data)
	return out.String(), err
}

// skipUnderRace is for tests that must end, or be refused, before the CPU limit.
func skipUnderRace(t *testing.T) {
	info, _ := debug.ReadBuildInfo()
	if info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector multiplies CPU time")
	}
}

var honest = map[string]string{
	"range": `{{ range $file, $changes := .Files }}{{ $file }}:{{ range $changes }}
		{{ printf "%-40s %s" .OldValue .NewValue | trim | replace "ghcr.io/" "" }}{{ end }}{{ end }}`,
	"append": `{{ $l := list }}{{ range .Changes }}{{ $l = append $l .NewValue }}{{ end }}
		{{ $l | uniq | sortAlpha | join ", " }}`,
	"concat": `{{ $l := list }}{{ range .Changes }}{{ $l = concat $l (list .Setter) }}{{ end }}{{ uniq $l }}`,
	"has": `{{ $l := list }}{{ range .Changes }}{{ if not (has .Setter $l) }}{{ $l = prepend $l .Setter }}{{ end }}
		{{- end }}{{ $l }}`,
	"set": `{{ $d := dict }}{{ range .Changes }}{{ if not (hasKey $d .NewValue) }}{{ $_ := set $d .NewValue . }}
		{{- end }}{{ end }}{{ range keys $d | sortAlpha }}{{ get $d . }}{{ end }}{{ toPrettyJson $d }}`,
	"group": `{{ $d := dict }}{{ range .Changes }}
		{{- $_ := set $d .Setter (append (get $d .Setter | default list) .) }}{{ end }}{{ $d }}`,
	"merge": `{{ $d := dict }}{{ range .Changes }}{{ $d = merge $d (dict .Setter (dict .OldValue 1)) }}{{ end }}
		{{ $d }}`,
	"defines": `{{ define "env" }}{{ .Values.env }}{{ end }}
		{{ define "line" }}{{ template "env" .root }} {{ .change }}{{ end }}
		{{ range .Changes }}{{ template "line" dict "root" $ "change" . }}{{ end }}`,
	"regex": `{{ range .Changes }}{{ regexReplaceAll ":(.*)" .NewValue " $1" }}{{ end }}
		{{ regexReplaceAll "app-(\\d+)" (join "\n" .Changes) "$1" | indent 2 }}`,
	"texts": `{{ $a := "" }}{{ $b := "" }}{{ range .Changes }}{{ $a = printf "%s- [%s]\n" $a .NewValue }}
		{{- $b = cat (print $b 1 2) .OldValue }}{{ end }}{{ $a }}{{ $b }}`,
	"structs": `{{ .Copy | uniq | toJson }}`,
}

func TestSameBytesAsPlainTemplates(t *testing.T) {
	texts := []string{
		``, `{{ define "x" }}{{ end }}`,
		`{{ .Nothing }} {{ .Values.none }} {{ .Nothing | default 1 }} {{ list .Nothing nil }}`,
		`{{ (dict).a.b }} {{ (dict "a" 1).a }} {{ print (dict).a }} {{ eq .Nothing nil }} {{ 1 | ne 2 }} {{ hello }}`,
		`{{ or 1 (fail "x") }} {{ and 0 (fail "x") }} {{ 2 | and 1 }} {{ round 1.234 2 1 }} {{ index .Values "env" }}`,
		`{{ range $i := 5 }}{{ if eq $i 1 }}{{ continue }}{{ else if eq $i 3 }}{{ break }}{{ end }}{{ $i }}{{ end }}`,
		`{{ range list }}a{{ else }}b{{ end }}{{ with $x := 0 }}{{ else with 2 }}{{ . }}{{ end }}`,
		`{{ block "b" 1 }}{{ . }}{{ end }}`,
		`{{ $a := append (append (list 1 2) 3) 4 }}
			{{ $b := append $a 5 }}{{ $c := append $a 6 }}{{ $d := concat $b $c }}
			{{ append (slice $a 0 1) 7 }}{{ $a }}{{ $b }}{{ $c }}{{ $d }}{{ concat $a list }}{{ append $a nil }}`,
		`{{ concat list list | toJson }} {{ uniq list | toJson }} {{ has 1 nil }}
			{{ has 1 (until 3) }} {{ has 1.0 (list 1) }}`,
		`{{ uniq (list 1 "1" 1 (list 1) (list 1) nil nil (dict) (dict) (semver "1.0.0") (semver "1.0.0")) }}`,
		`{{ mustMergeOverwrite (dict "a" (dict "b" 1)) (dict "a" (dict "b" 2 "c" 3)) }} {{ merge (dict "a" 1) }}`,
		`{{ printf "%*d %[1]d %.2f 100%%" 5 1 1.5 }} {{ seq 3 }} {{ untilStep 9 0 -3 }}`,
		`{{ regexMatch "(" "" }} {{ js "<" }}`,
		`{{ $a := print (repeat 5000 "a") 1 }}{{ $b := print $a 2 }}{{ $c := println $a 3 }}{{ $a }}{{ $b }}{{ $c }}
			{{ printf "%s%[1]s" $b }}{{ printf "%v%d" $b }}{{ printf "%s" $b 1 }}{{ cat $b nil 1 }}{{ print }}`,
		`{{ (semver "1.2.3").IncMinor }} {{ "2006" | (toDate "2006" "2020").Format }} {{ wrapWith 2 "|" "abcde" }}`,
	}
	for _, text := range honest {
		texts = append(texts, text)
	}
	data := reportOf(300)
	for _, text := range texts {
		want, wantErr := renderPlainly(text, data)
		got, err := render(t.Context(), text, data)
		if got != want || err != nil || wantErr != nil {
			t.Errorf("%s\ngot  %.300q, %v\nwant %.300q, %v", text, got, err, want, wantErr)
		}
	}
}

func TestErrorsReadAsPlainOnes(t *testing.T) {
	for _, text := range []string{
		"\n{{ .Missing }}", `{{ upper .Changes }}`, `{{ range "x" }}{{ end }}`, `{{ fail "no" }}`, `{{ template "x" }}`,
		`{{ _nest -1 }}`, `{{ env "HOME" }}`, `{{ 1 | upper }}`, `{{ nil }}`,
		`{{ define "x" }}{{ .A }}{{ end }}{{ template "x" 1 }}`,
	} {
		_, want := renderPlainly(text, report{})
		_, got := render(t.Context(), text, report{})
		if got == nil || got.Error() != want.Error() {
			t.Errorf("%s\ngot  %v\nwant %v", text, got, want)
		}
	}
}

func TestTwentyThousandChanges(t *testing.T) {
	skipUnderRace(t)
	data := reportOf(20_000)
	for name, text := range honest {
		t.Run(name, func(t *testing.T) {
			got, err := render(t.Context(), text, data)
			if err != nil || !strings.Contains(got, "19999") && !strings.Contains(got, "team-49") {
				t.Errorf("got %.100q, %v", got, err)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	skipUnderRace(t)
	const (
		big    = `{{ $s := repeat 4000000 "a" }}`
		shared = `{{ $v := list 1 }}{{ range 60 }}{{ $v = list $v $v }}{{ end }}`
		cyclic = `{{ $v := dict }}{{ $_ := set $v "v" $v }}`
	)
	cases := map[error][]string{
		errText:      {strings.Repeat("a", maxTextBytes+1)},
		errArguments: {`{{ list` + strings.Repeat(" 1", maxArguments+1) + ` }}`},
		errCPU:       {`{{ range 1000000000000 }}{{ end }}`},
		errOutput:    {big + `{{ range 5 }}{{ $s }}{{ end }}`},
		errNesting: {
			`{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}`,
			`{{ define "a" }}` + strings.Repeat("{{ range 1 }}", 400) + `{{ template "a" }}` +
				strings.Repeat("{{ end }}", 401) + `{{ template "a" }}`,
			strings.Repeat("{{ if 1 }}", 5000) + strings.Repeat("{{ end }}", 5000),
			"{{ " + strings.Repeat("(", 5000) + "1" + strings.Repeat(")", 5000) + " }}",
		},
		errMemory: {
			big + `{{ $l := list }}{{ range 1000 }}{{ $l = append $l (print $s .) }}{{ end }}`,
			big + `{{ define "a" }}{{ template "a" (print 1 .) }}{{ end }}{{ template "a" $s }}`,
			`{{ $l := list }}{{ range 100000 }}{{ $l = list $l $.Copy }}{{ end }}`,
		},
		errPattern: {`{{ regexMatch (repeat 3000 "a") "" }}`, `{{ regexMatch (repeat 20 "a{1000}") "" }}`},
		errSearch: {
			big + `{{ regexMatch "a{500}b" $s }}`,
			`{{ regexFindAll "a*b|a" (repeat 200000 "a") -1 }}`,
			big + `{{ contains (print $s "b") (print $s $s) }}`,
			big + `{{ trimAll (print (repeat 100000 "é") "a") $s }}`,
			`{{ without (until 500000)` + strings.Repeat(" -1", 1000) + ` }}`,
		},
		errValue: {
			`{{ until 2000000000 }}`, `{{ until -2000000000 }}`, `{{ seq 2000000000 }}`, `{{ seq 1 2 2000000000 }}`,
			`{{ untilStep 0 9223372036854775807 4611686018427387904 }}`, `{{ repeat 2000000000 "a" }}`,
			`{{ nindent 100000 (repeat 100000 "\n") }}`, `{{ printf "%999999d" (until 9999) }}`,
			`{{ printf "%*d" 999999 (until 9999) }}`, big + `{{ printf (repeat 999 "%[1]s") $s }}`,
			big + `{{ replace "" "0123456789" $s }}`, big + `{{ join $s (until 999) }}`, big + `{{ wrapWith 1 $s $s }}`,
			big + `{{ split "" $s }}`, big + `{{ mustRegexReplaceAll ".+" $s (repeat 999 "$0") }}`,
			big + `{{ regexReplaceAllLiteral "" (repeat 999 "a") $s }}`, `{{ fromJson (repeat 1000000 "{\"\":0},") }}`,
			`{{ toJson (repeat 9000000 "<") | len }}`,
			`{{ $s := "a" }}{{ range 60 }}{{ $s = cat $s $s }}{{ end }}`,
			`{{ $l := list 1 }}{{ range 60 }}{{ $l = concat $l $l }}{{ end }}`,
			`{{ $t := toDate "2006-01-02" "2020-11-11" }}{{ $s := "1" }}{{ range 60 }}{{ $s = $t.Format $s }}{{ end }}`,
			big + `{{ $d := dict }}{{ range 9 }}{{ $_ := set $d (substr . -1 $s) 1 }}{{ end }}{{ range $d }}{{ end }}`,
		},
	}
	for _, use := range []string{
		`$v`, `toJson $v`, `deepCopy $v`, `eq $v $v`, `$v | ne (list)`, `dict $v 1`, `slice (list 1) $v`, `int $v`,
		`html $v`, `has $v (list $v)`, `merge (dict) (dict "a" $v)`, `printf "%v" $v`,
	} {
		cases[errValue] = append(cases[errValue], shared+"{{ "+use+" }}", cyclic+"{{ "+use+" }}")
	}
	data := reportOf(20_000)
	for want, texts := range cases {
		for _, text := range texts {
			_, err := render(t.Context(), text, data)
			if !errors.Is(err, want) || !strings.HasSuffix(err.Error(), want.Error()) {
				t.Errorf("%.200s\ngot  %v\nwant %v", text, err, want)
			}
		}
	}
}

// Sprig's own merge overflows the stack here, which ends the process.
func TestMergeIntoItself(t *testing.T) {
	got, err := render(t.Context(), `{{ $a := dict }}{{ merge $a (dict "a" $a) $a }}`, nil)
	if got != "map[a:map[]]" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestKeyFunctionsAreRefused(t *testing.T) {
	for _, text := range []string{
		`{{ genPrivateKey "dsa" }}`, `{{ (genCA "a" 1).Cert }}`, `{{ buildCustomCert "" "" }}`,
	} {
		if _, err := Parse("message", text); err == nil || !strings.Contains(err.Error(), "is not available") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestErrorsAreShort(t *testing.T) {
	_, err := render(t.Context(), `{{ fail (repeat 100000 "é") }}`, nil)
	if err == nil || len(err.Error()) > 1100 {
		t.Errorf("got %.2000v", err)
	}
}

func TestStopsWithItsContext(t *testing.T) {
	before := runtime.NumGoroutine()
	for _, text := range []string{
		`{{ range 1000000000000 }}{{ end }}`,
		`{{ range 100000 }}{{ range 100000 }}{{ continue }}{{ end }}{{ end }}`,
		`{{ define "a" }}{{ if . }}{{ template "a" sub . 1 }}{{ template "a" sub . 1 }}{{ end }}{{ end }}
			{{ template "a" 60 }}`,
		`{{ uniq (chunk 1 (until 100000)) }}`,
		`{{ regexSplit "a*b|a" (repeat 100000 "a") -1 }}`,
		`{{ range 100000 }}{{ bcrypt "a" }}{{ end }}`,
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		_, err := render(ctx, text, nil)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: %v", text, err)
		}
	}
	time.Sleep(50 * time.Millisecond) // the last timer's goroutine may not have ended
	if after := runtime.NumGoroutine(); after > before {
		t.Errorf("%d goroutines became %d", before, after)
	}
}

func TestConcurrentRunsAreApart(t *testing.T) {
	parsed, err := Parse("message", `{{ $l := list }}{{ range . }}{{ $l = append $l . }}{{ end }}{{ len $l }}`)
	if err != nil {
		t.Fatal(err)
	}
	var runs sync.WaitGroup
	runs.Go(func() {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		if _, err := parsed.Execute(ctx, 1<<30); err == nil {
			t.Error("an endless run succeeded")
		}
	})
	for n := 1000; n < 1008; n++ {
		runs.Go(func() {
			if got, err := parsed.Execute(t.Context(), n); got != fmt.Sprint(n) {
				t.Errorf("got %q, %v; want %d", got, err, n)
			}
		})
	}
	runs.Wait()
}

func BenchmarkTwentyThousandChanges(b *testing.B) {
	data := reportOf(20_000)
	for name, text := range honest {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := render(b.Context(), text, data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
