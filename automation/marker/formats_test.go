package marker_test

import (
	"fmt"
	"strings"
	"testing"
)

var formatCases = []editCase{
	{"HCL: a glob in a nested string", "main.tf", `a = "${join(",", fileset(path.module, "conf/*"))}"
image = "‹x:1→WEB:1.10.0›" # «web»
b = "*/"`, "2:updated"},
	{"HCL: Terragrunt, saved on Windows", "terragrunt.hcl",
		"\ufeffinputs = {\r\n\ttag = \"‹1→1.10›\" // «float:tag»\r\n}", "2:updated"},
	{"HCL: heredocs", "a.tf", `a = <<my-text
  $${x} %%{y} $ $$ "
  tag: "1" # «web:tag»
  ${var.x} %{ if true }/*%{ endif }$${
my-text
b = "$${$${ %%{" /* "1" */
c = "‹1→1.10›" /* note */ # «float:tag»
`, "3:MarkerInBlockScalar 7:updated"},
	{"HCL: block comments", "a.tf", "a = \"1\" /* «web:tag» */\n/* «web» */\n/*\n«web»\n*/\n",
		"1:MarkerMalformed 2:MarkerMalformed 4:MarkerMalformed"},
	{"HCL: a syntax error", "a.tf", "a = \"1\" # «web:tag»\nb = {\n", "1:FileUnparsable"},
	{"HCL: a digest stays with its tag", "a.tf",
		"a = var.tag # «pinned:tag»\nb = \"OLDSUM\" # «pinned:digest»\n", "1:MarkerMisplaced 2:TagMarkerDead"},
	{"HCL: each branch on a line", "a.tf",
		"a = (var.x\n  ? \"‹1→1.10›\" # «float:tag»\n  : \"‹1→1.10.0›\" # «web:tag»\n)", "2:updated 3:updated"},

	{"TOML: quotes in strings", "a.toml", `a = """x""""
b = '''it's /* '''''
c = "\\"
d = 'C:\'
e = "‹1→1.10›" # «float:tag»
[images."web"] # «web:tag»
f = [
  "‹x:1→WEB:1.10.0›", # «web»
]
g = "1" ; «web:tag»`, "5:updated 6:MarkerMisplaced 8:updated 10:MarkerInBlockScalar"},

	{"Jsonnet: quotes in strings", "a.jsonnet", `{
  a: @'it''s /* C:\',
  b: |||
    |||
    '
  |||,
  c: '‹1→1.10›', // «float:tag»
  d: '*/',
}`, "7:updated"},
	{"Jsonnet: an operator on another line", "a.jsonnet",
		"local a = host +\n 'x:1'; // «web»\n'x:1' // «web»\n + '-slim'", "2:MarkerMisplaced 3:MarkerMisplaced"},
	{"Jsonnet: a comment that never ends", "a.jsonnet", "/*\n{ a: '1', // «web:tag»\n}", "2:MarkerInBlockScalar"},

	{".env: above the value", ".env",
		"\ufeff# «float:tag»\r\nA=‹1→1.10›\r\n  # «web»\nexport B='‹x:1→WEB:1.10.0›' # note\n" +
			"# «float:tag»\nC=‹→1.10›", "1:updated 3:updated 5:updated"},
	{".env: above something else", ".env", "# «web»\n\nA=x:1\n# «web»\n# B=x:1\nC=x:1\n# «web»\nD=a b\n# «web»",
		"1:MarkerMisplaced 7:MarkerMisplaced 9:MarkerMisplaced"},
	{".env: above and behind", ".env", "# «float:tag»\nA=‹1→1.10› # «web:tag»\n", "1:updated 2:MarkerMisplaced"},
	{".env: a quote in a word", ".env", "URL=x?a=\"b\nA=‹1→1.10› # «float:tag»\nB=\"\"\n", "2:updated"},
	{".env: in a string", ".env", "A='\n# «web»\nB=x:1\n'\n", "2:MarkerInBlockScalar"},

	{"Dockerfile: continued", "Dockerfile",
		"# «web»\nFROM \\\n  --platform=x:1 \\\n# note\n\n  ‹x:1→WEB:1.10.0› \\\n AS x\n" +
			"FROM \\\n # «web»\n ‹y:1→WEB:1.10.0›\n# «web»\nFROM x\\\n:1\n", "1:updated 9:updated 11:MarkerMisplaced"},
	{"Dockerfile: another escape", "Dockerfile", "# escape=`\n# «float:tag»\nARG `\n V=‹1→1.10›\n", "2:updated"},
	{"Dockerfile: a heredoc", "Dockerfile",
		"FROM x:0\nCOPY <<A <<-B /\nA\n# «web»\nFROM x:1\n\tB\n# «web»\nFROM ‹x:1→WEB:1.10.0›",
		"4:MarkerInBlockScalar 7:updated"},
	{"Dockerfile: within a RUN", "Dockerfile",
		"FROM x:0\nRUN psql SELECT a \\\n# «web»\nFROM users\n", "3:MarkerMisplaced"},
	{"Dockerfile: a stage", "Dockerfile", "FROM x:0 AS build\n# «web»\nFROM build\n", "2:ValueMismatch"},
	{"Dockerfile: an open heredoc", "Dockerfile", "# «web»\nFROM x:1\nRUN <<A\n", "1:FileUnparsable"},

	{"YAML: no comment sign", "a.yaml", "a: x:1 «web»\n", "1:FileUnparsable"},
	{"YAML: a digest stays with a misplaced tag", "a.yaml",
		"# «pinned:tag»\na: 1\nb: OLDSUM # «pinned:digest»\n", "1:MarkerMisplaced 3:TagMarkerDead"},

	{"a template", "values.yaml.gotmpl", "a: x:1 # «web»\n# b: x:1 # «web»\n", "1:FileTypeUnknown"},
	{"a Makefile", "Makefile", "# «web:tag»\nTAG := 1\nall:\n\techo 'a: x:1 # «web»'\n", "1:FileTypeUnknown"},
	{"a page", "README.md", "a: x:1 # «web»\n", ""},
}

func TestFormats(t *testing.T) {
	for _, c := range formatCases {
		t.Run(c.name, c.check)
	}
}

func TestOnlyAStringThatIsTheValueIsWritten(t *testing.T) {
	// «» stands for a :tag marker and the end of its line.
	check := func(file, outcome string, lines ...string) {
		for _, line := range lines {
			text := strings.NewReplacer("«»", "# «float:tag»\n", "TAG", "‹1→1.10›").Replace(line)
			editCase{file: file, text: text, outcomes: "1:" + outcome}.check(t)
		}
	}
	check("a.tf", "updated",
		`a = ("TAG") «»`, `a = coalesce(var.tag, "TAG") «»`, `a = lookup(var.tags, "web", "TAG") «»`,
		`a = var.tag != "" ? var.tag : "TAG" «»`, `a = optional(string, "TAG") «»`, `a = toset(["TAG", «»])`,
		`a = templatefile("f", { tag = "TAG" «»})`, `a = format("%s:%s", var.name, "TAG") «»`,
		`a = "${var.registry}/web:TAG" «»`, `a = [for x in ["TAG" «»] : x]`,
	)
	check("a.tf", "ValueMismatch",
		`a = lookup(var.tags, "web") «»`, `a = lookup(var.tags, "16") «»`, `a = lookup(var.tags, "web", «»"1")`,
		`a = lookup(var.tags, coalesce(var.x, "1")) «»`, `a = var.tags["web" «»]`, `a = file("VERSION") «»`,
		`a = var.env == "prod" «»`, `a = trimprefix(var.tag, "v1") «»`, `a = var.x ? "1" : "2" «»`,
		`a = get_env("V1") «»`, `a = format("%s", "web") «»`, `a = split("", "") «»`,
	)
	check("a.jsonnet", "updated",
		`{ a+:: 'TAG', «»}`, `local a = @'TAG'; «»a`, `f(tag='TAG') «»`, `std.get(tags, 'web', 'TAG') «»`,
		`if a == 'b' then c else 'TAG' «»`, `a + ['TAG', «»]`, `std.mergePatch(a, { b: 'TAG' «»})`,
		`function(a) 'TAG' «»`, `{ a: if b then 'TAG' «» else c }`,
	)
	check("a.jsonnet", "ValueMismatch",
		`std.get(tags, 'web') «»`, `std.get(tags, '16') «»`, `std.extVar('tag') «»`, `tagOf('web') «»`,
		`tags['1' «»]`, `$[f('1') «»]`, `{ a: 1, '1' «»: 2 }`, `{ ['1' «»]: 2 }`, `std.get(tags, f='web') «»`,
	)
	check("a.jsonnet", "MarkerMisplaced", `env == 'prod' «»`, `import 'tag' «»`, `a != ('1') «»`, `tags['web'] «»`)
}

// Whatever stands above it, a marked value is written.
func TestNoTextHidesTheMarkerBelowIt(t *testing.T) {
	signs := []string{"/*", "*/", "#", "//", "<<A", "|||", "$", "%", "{", "}", "=", "é", " "}
	for file, layout := range map[string]string{
		"a.tf":      "a = \"${f(\"%s \")}\"\nb = \"‹1→1.10›\" # «float:tag»\nc = \"%s \"\n",
		"a.toml":    "a = '%s\"'\nb = \"‹1→1.10›\" # «float:tag»\nc = \"%s'\"\n",
		"a.jsonnet": "['%s\\'',\n'‹1→1.10›', # «float:tag»\n@'%s''']\n",
		"a.env":     "A=a%s\"\nB=‹1→1.10› # «float:tag»\nC=\"%s\"\n",
	} {
		for _, above := range signs {
			for _, below := range signs {
				editCase{file: file, text: fmt.Sprintf(layout, above, below), outcomes: "2:updated"}.check(t)
			}
		}
	}
}
