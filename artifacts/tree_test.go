package artifacts_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

type member struct {
	tar.Header
	content string
}

func file(name, content string) member {
	return member{tar.Header{Name: name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Now(), Uid: 1000, Uname: "dev"}, content}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func tarOf(members ...member) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, m := range members {
		must(0, w.WriteHeader(&m.Header))
		must(io.WriteString(w, m.content))
	}
	must(0, w.Close())
	return archive.Bytes()
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write(data))
	must(0, w.Close())
	return packed.Bytes()
}

func link(name, target string) member {
	return member{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

func unpack(archive io.Reader, limits artifacts.Limits) (*artifacts.Tree, error) {
	tree := artifacts.NewTree(limits)
	if err := tree.AddArchive(context.Background(), archive, artifacts.ArchiveOptions{}); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

func unpackLayer(content []byte, title string, limits artifacts.Limits) (*artifacts.Tree, error) {
	layer := registry.Describe("application/vnd.oci.image.layer.v1.tar+gzip", content)
	layer.Annotations = map[string]string{"org.opencontainers.image.title": title}
	fetch := func(_ registry.Descriptor, read func(io.Reader) error) error { return read(bytes.NewReader(content)) }
	return artifacts.OCIArtifact{Layers: []registry.Descriptor{layer}}.Unpack(context.Background(), limits, fetch)
}

func treeOf(t testing.TB, files map[string]string) *artifacts.Tree {
	t.Helper()
	var members []member
	for name, content := range files {
		members = append(members, file(name, content))
	}
	tree := must(unpack(bytes.NewReader(tarOf(members...)), artifacts.Limits{}))
	t.Cleanup(tree.Close)
	return tree
}

func pack(tree *artifacts.Tree) []byte {
	var packed bytes.Buffer
	must(0, tree.Pack(context.Background(), &packed))
	return packed.Bytes()
}

func membersOf(archive []byte) (members []member) {
	r := tar.NewReader(must(gzip.NewReader(bytes.NewReader(archive))))
	for {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return members
		}
		members = append(members, member{*must(header, err), string(must(io.ReadAll(r)))})
	}
}

func filesOf(archive []byte) map[string]string {
	files := map[string]string{}
	for _, m := range membersOf(archive) {
		if m.Typeflag == tar.TypeReg {
			files[m.Name] = m.content
		}
	}
	return files
}

func wantNames(t *testing.T, archive []byte, want string) {
	t.Helper()
	if got := strings.Join(slices.Sorted(maps.Keys(filesOf(archive))), " "); got != want {
		t.Errorf("files = %s\n   want %s", got, want)
	}
}

func wantRefusal(t *testing.T, err error, code reason.Code, text string) {
	t.Helper()
	if why, _ := reason.Of(err); why.Code != code || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v (%s), want %s with %q", err, why.Code, code, text)
	}
}

func TestPackHasFluxsLayout(t *testing.T) {
	script := file("./a/run.sh", "#!/bin/sh")
	script.Mode = 0o4755
	tree := must(unpack(bytes.NewReader(tarOf(
		member{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, Name: "pax_global_header", PAXRecords: map[string]string{"comment": "x"}}},
		file("a.txt", "old"), file("a.txt", "new"), script, file("-first", ""), file("café ü.yaml", "é"),
		member{Header: tar.Header{Typeflag: tar.TypeDir, Name: "empty/"}},
		member{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: "passwd", Linkname: "/etc/passwd"}},
		member{Header: tar.Header{Typeflag: tar.TypeLink, Name: "same.txt", Linkname: "a.txt"}},
	)), artifacts.Limits{}))
	defer tree.Close()

	var got []string
	for _, m := range membersOf(pack(tree)) {
		if m.Uid != 0 || m.Gid != 0 || m.Uname != "" || m.ModTime.Unix() != 0 {
			t.Errorf("%s keeps an owner or a time: %+v", m.Name, m.Header)
		}
		got = append(got, fmt.Sprintf("%s %o %s", m.Name, m.Mode, m.content))
	}
	want := []string{". 750 ", "-first 600 ", "a 750 ", "a/run.sh 700 #!/bin/sh", "a.txt 600 new", "café ü.yaml 600 é", "empty 750 ", "same.txt 600 new"}
	if !slices.Equal(got, want) {
		t.Errorf("members = %q\nwant %q", got, want)
	}
}

func TestEqualFilesPackToEqualBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		files := rapid.MapOf(rapid.StringMatching(`([ab-]{1,2}/){0,3}[ab]{1,2}\.y`), rapid.String()).Draw(t, "files")
		var packed [2][]byte
		for i := range packed {
			var members []member
			for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(files))).Draw(t, "order") {
				members = append(members, file(name, files[name]))
			}
			tree := must(unpack(bytes.NewReader(tarOf(members...)), artifacts.Limits{}))
			packed[i] = pack(tree)
			tree.Close()
		}
		if !bytes.Equal(packed[0], packed[1]) || !maps.Equal(filesOf(packed[0]), files) {
			t.Fatalf("the archives differ from each other, or from %q", files)
		}
	})
}

func TestOnlyLargeTreesNeedTheDisk(t *testing.T) {
	large := make([]byte, 3<<20)
	must(rand.Read(large))
	files := map[string]string{"large": string(large), "larger": string(large) + "!", "small": "x"}
	if got := filesOf(pack(treeOf(t, files))); !maps.Equal(got, files) {
		t.Error("large files changed on their way")
	}

	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	wantNames(t, pack(treeOf(t, map[string]string{"small": "x"})), "small")
	if _, err := unpack(bytes.NewReader(tarOf(file("large", string(large)))), artifacts.Limits{}); err == nil {
		t.Error("a large tree was held in memory")
	}
}

func TestUnpackRefuses(t *testing.T) {
	// Only the header of a huge file: the refusal must not wait for its bytes.
	var huge bytes.Buffer
	must(0, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 5 << 30}))
	symlink := member{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: "x"}}
	padding := member{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": strings.Repeat("x", 1<<16)}}}
	whole := gzipped(tarOf(file("a", strings.Repeat("x", 5000))))

	for name, c := range map[string]struct {
		archive []byte
		limits  artifacts.Limits
		code    reason.Code
		text    string
	}{
		"parent":         {archive: tarOf(file("../x", "")), code: reason.UnsafePath, text: "../x"},
		"inner parent":   {archive: tarOf(file("a/../../x", "")), code: reason.UnsafePath},
		"absolute":       {archive: tarOf(file("/etc/x", "")), code: reason.UnsafePath},
		"backslashes":    {archive: tarOf(file(`..\x`, "")), code: reason.UnsafePath},
		"hard link out":  {archive: tarOf(member{Header: tar.Header{Typeflag: tar.TypeLink, Name: "x", Linkname: "../secret"}}), code: reason.UnsafePath},
		"deep":           {archive: tarOf(file(strings.Repeat("d/", 10_000)+"a", "")), code: reason.ArtifactTooLarge, text: "256"},
		"long":           {archive: tarOf(file(strings.Repeat("d", 3073), "")), code: reason.ArtifactTooLarge, text: "3072"},
		"device":         {archive: tarOf(member{Header: tar.Header{Typeflag: tar.TypeChar, Name: "tty"}}), code: reason.InvalidArchive, text: "tty"},
		"file as parent": {archive: tarOf(file("a", ""), file("a/b", "")), code: reason.InvalidArchive, text: "both"},
		"text":           {archive: bytes.Repeat([]byte("kind: ConfigMap\n"), 100), code: reason.InvalidArchive},
		"nothing":        {code: reason.InvalidArchive},
		"cut short":      {archive: whole[:len(whole)/2], code: reason.InvalidArchive},
		"default bytes":  {archive: huge.Bytes(), code: reason.ArtifactTooLarge, text: "4.0 GiB; make it smaller, or raise --max-unpacked-bytes"},
		"bytes":          {tarOf(file("a", "123"), file("b", "456")), artifacts.Limits{UnpackedBytes: 5}, reason.ArtifactTooLarge, "--max-unpacked-bytes"},
		"files":          {tarOf(file("a", ""), file("b", ""), file("c", "")), artifacts.Limits{Files: 2}, reason.ArtifactTooLarge, "--max-files"},
		"parents":        {tarOf(file("a/b/c/d", "")), artifacts.Limits{Files: 3}, reason.ArtifactTooLarge, "--max-files"},
		"links":          {tarOf(symlink, symlink, symlink), artifacts.Limits{Files: 2}, reason.ArtifactTooLarge, "--max-files"},
		"headers only":   {tarOf(padding), artifacts.Limits{Files: 1, UnpackedBytes: 1}, reason.ArtifactTooLarge, "--max-unpacked-bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := unpack(bytes.NewReader(c.archive), c.limits)
			wantRefusal(t, err, c.code, c.text)
		})
	}

	exact := tarOf(member{Header: tar.Header{Typeflag: tar.TypeDir, Name: "./"}}, file("a/b", "123"), file("a/c", "45"))
	if _, err := unpack(bytes.NewReader(exact), artifacts.Limits{Files: 3, UnpackedBytes: 5}); err != nil {
		t.Errorf("an archive exactly at the limits: %v", err)
	}
}

func TestLayerIsUnpackedByItsBytes(t *testing.T) {
	plain := tarOf(file("app.yaml", "kind: ConfigMap"))
	for name, layer := range map[string][]byte{
		"tar":  plain,
		"gzip": gzipped(plain),
		"zstd": must(zstd.NewWriter(nil)).EncodeAll(plain, nil),
		"file": []byte("kind: ConfigMap"),
	} {
		tree, err := unpackLayer(layer, "app.yaml", artifacts.Limits{})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := filesOf(pack(tree)); !maps.Equal(got, map[string]string{"app.yaml": "kind: ConfigMap"}) {
			t.Errorf("%s: files = %q", name, got)
		}
	}

	_, err := unpackLayer([]byte("x"), "../x", artifacts.Limits{})
	wantRefusal(t, err, reason.UnsafePath, "../x")
}

func TestWhatFollowsAnArchiveIsReadOrNamed(t *testing.T) {
	a, b := tarOf(file("a", strings.Repeat("\x00", 1024))), tarOf(file("b", "b"))
	padding := make([]byte, 9216)
	zstandard := func(plain []byte) []byte { return must(zstd.NewWriter(nil)).EncodeAll(plain, nil) }
	longName := tarOf(file(strings.Repeat("é", 100), ""))
	for name, c := range map[string]struct {
		layer          []byte
		files, refusal string
		unended        bool
	}{
		"two":                 {layer: slices.Concat(a, padding, b, padding), files: "a b"},
		"two in one gzip":     {layer: gzipped(slices.Concat(a, b)), files: "a b"},
		"two gzips":           {layer: slices.Concat(gzipped(a), gzipped(b)), files: "a b"},
		"two padded gzips":    {layer: slices.Concat(gzipped(a), padding, gzipped(b), padding[:3]), files: "a b"},
		"two zstd frames":     {layer: slices.Concat(zstandard(a), zstandard(b), padding), files: "a b"},
		"one end block":       {layer: a[:len(a)-512], files: "a"},
		"no end":              {layer: gzipped(a[:len(a)-1024]), files: "a", unended: true},
		"no padding":          {layer: b[:513], files: "b", unended: true},
		"cut after PAX":       {layer: slices.Concat(b[:1024], longName[:1024]), files: "b", unended: true},
		"one path twice":      {layer: slices.Concat(b, b), refusal: `both hold "b"`},
		"text after tar":      {layer: slices.Concat(a, []byte("kind: ConfigMap")), refusal: "tar archive"},
		"plain after gzip":    {layer: slices.Concat(gzipped(a), b), refusal: "tar archive"},
		"plain after zstd":    {layer: slices.Concat(zstandard(a), b), refusal: "tar archive"},
		"second gzip cut off": {layer: slices.Concat(gzipped(a), gzipped(b)[:12]), refusal: "tar archive"},
	} {
		t.Run(name, func(t *testing.T) {
			tree, err := unpackLayer(c.layer, "", artifacts.Limits{})
			if c.refusal != "" {
				wantRefusal(t, err, reason.InvalidArchive, c.refusal)
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			defer tree.Close()
			if omissions := must(tree.Filter(t.Context(), "")); (len(omissions) > 0) != c.unended {
				t.Errorf("omissions = %s", omissions)
			}
			wantNames(t, pack(tree), c.files)
		})
	}
}

func TestIgnore(t *testing.T) {
	files := map[string]string{".git/HEAD": "", ".gitignore": "", ".github/ci.yml": "", "logo.png": "", "a/.sops.yaml": "", "a/x.yaml": "", "b/x.yaml": ""}
	for name, c := range map[string]struct {
		ignoreFiles map[string]string
		rules, want string
	}{
		"built in":                   {want: "a/x.yaml b/x.yaml"},
		"comments are no rules":      {rules: "# none\n\n", want: "a/x.yaml b/x.yaml"},
		"a rule cancels the extras":  {rules: "/b", want: ".github/ci.yml a/.sops.yaml a/x.yaml logo.png"},
		"so does a nested file":      {map[string]string{"a/.sourceignore": "x.yaml"}, "", ".github/ci.yml a/.sops.yaml a/.sourceignore b/x.yaml logo.png"},
		"back from an ignored dir":   {rules: "/*\n!/a/x.yaml", want: "a/x.yaml"},
		"the spec has the last word": {map[string]string{".sourceignore": "*"}, "!b/x.yaml", "b/x.yaml"},
		"deeper files win":           {map[string]string{".sourceignore": "*", "b/.sourceignore": "!x.yaml"}, "", "b/x.yaml"},
		"saved on Windows":           {map[string]string{".sourceignore": "\uFEFF/*\r\n!/b\r\n"}, "", "b/x.yaml"},
	} {
		t.Run(name, func(t *testing.T) {
			all := maps.Clone(files)
			maps.Copy(all, c.ignoreFiles)
			tree := treeOf(t, all)
			must(tree.Filter(t.Context(), c.rules))
			wantNames(t, pack(tree), c.want)
		})
	}
}

func TestIgnoreFilesAreBoundedTogether(t *testing.T) {
	rules := strings.Repeat("# padding\n", 60_000)
	tree := treeOf(t, map[string]string{"a/.sourceignore": rules, "b/.sourceignore": rules})
	_, err := tree.Filter(t.Context(), "")
	wantRefusal(t, err, reason.ArtifactTooLarge, "b/.sourceignore")
}

func TestInclude(t *testing.T) {
	other := tarOf(file("base/a.yaml", "a"), file("base/sub/b.yaml", "b"), file("basement", "c"))
	tree := treeOf(t, map[string]string{"own.yaml": ""})
	include := func(from, to string) error {
		return tree.AddArchive(t.Context(), bytes.NewReader(other), artifacts.ArchiveOptions{From: from, To: to})
	}
	must(0, include("./base/", "/lib"))
	must(0, include("basement", "x/renamed"))
	wantNames(t, pack(tree), "lib/a.yaml lib/sub/b.yaml own.yaml x/renamed")

	wantRefusal(t, include("none", "x"), reason.NoSuchPath, "none")
	wantRefusal(t, include("", "../x"), reason.UnsafePath, "../x")
}

func TestAnEndedContextStopsEveryStep(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	tree := treeOf(t, chartFiles("app", "app", "1.0.0", ""))
	_, filterErr := tree.Filter(ended, "")
	_, chartErr := tree.BuildChart(ended, "app", artifacts.ChartOptions{})
	for step, err := range map[string]error{
		"unpack": tree.AddArchive(ended, bytes.NewReader(tarOf(file("a", ""))), artifacts.ArchiveOptions{}),
		"filter": filterErr, "chart": chartErr, "pack": tree.Pack(ended, io.Discard),
	} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v", step, err)
		}
	}
}

// FuzzUnpack takes its input through every reader of archives: as a layer, as a
// source of charts, and as a chart's package.
func FuzzUnpack(f *testing.F) {
	chart := []member{
		file("c/Chart.yaml", `{name: c, version: 1.0.0, dependencies: [{name: d, alias: e, repository: "file://../d"}]}`),
		file("d/Chart.yaml", "{name: d, version: 1.0.0}"), file("c/.helmignore", "x"), link("c/charts/d", "../../d"),
	}
	hardLink := member{Header: tar.Header{Typeflag: tar.TypeLink, Name: "h", Linkname: "a/b"}}
	files := tarOf(file("a/b", "x"), file(".sourceignore", "b\n!l/*"), link("l", "a"), link("a/up", ".."), hardLink)
	for _, seed := range [][]byte{files, tarOf(chart...), gzipped(files), must(zstd.NewWriter(nil)).EncodeAll(files, nil)} {
		f.Add(seed, "")
	}
	f.Add([]byte("kind: ConfigMap"), "a/app.yaml")
	f.Fuzz(func(t *testing.T, content []byte, title string) {
		_, _ = artifacts.BuildChart(content, artifacts.ChartOptions{Version: "1.0.0"}) // it must only not panic
		limits := artifacts.Limits{UnpackedBytes: 1 << 20, Files: 100}
		tree, err := unpackLayer(content, title, limits)
		if err != nil {
			return
		}
		defer tree.Close()
		if _, err := tree.Filter(t.Context(), ""); err != nil {
			return
		}
		packed := pack(tree)
		for _, m := range membersOf(packed) {
			refused := strings.Contains(m.Name, `\`) || strings.Contains(m.Name, "../")
			if refused || !filepath.IsLocal(m.Name) || m.Typeflag != tar.TypeReg && m.Typeflag != tar.TypeDir {
				t.Fatalf("a consumer would refuse %q", m.Name)
			}
		}
		again := must(unpack(bytes.NewReader(packed), artifacts.Limits{}))
		defer again.Close()
		if !maps.Equal(filesOf(pack(again)), filesOf(packed)) {
			t.Fatal("the artifact does not unpack to its own files")
		}
		if built, err := tree.BuildChart(t.Context(), "c", artifacts.ChartOptions{}); err == nil {
			if _, err := artifacts.BuildChart(built.Archive, artifacts.ChartOptions{}); err != nil {
				t.Fatalf("Helm cannot load the package: %v", err)
			}
		}
	})
}
