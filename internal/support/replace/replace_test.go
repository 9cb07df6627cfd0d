package replace_test

import (
	"os"
	"testing"

	"github.com/tagtide/tagtide/internal/support/replace"
)

func TestAllFilesAreWrittenOrNone(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if err := root.WriteFile("a", []byte("1"), 0o700); err != nil {
		t.Fatal(err)
	}
	files := []replace.File{{Path: "new", New: []byte("n")}, {Path: "a", Old: []byte("0"), New: []byte("2")}}
	if err := replace.Files(root, files); err == nil {
		t.Error("someone else's edit was overwritten")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("after a failure the directory holds %v", entries)
	}

	files[1].Old = []byte("1")
	if err := replace.Files(root, files); err != nil {
		t.Fatal(err)
	}
	a, _ := root.ReadFile("a")
	added, _ := root.ReadFile("new")
	if info, err := root.Stat("a"); err != nil || info.Mode() != 0o700 || string(a)+string(added) != "2n" {
		t.Errorf("a = %q, new = %q, %v, %v", a, added, info, err)
	}
}
