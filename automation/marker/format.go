package marker

import (
	"path"
	"slices"
	"strings"

	"github.com/tagtide/tagtide/internal/support/dockerfile"
	"github.com/tagtide/tagtide/reason"
)

// A reader finds the comments of one file format that mention a policy.
type reader func(data []byte) ([]sighting, fingerprint)

// Handles reports whether [Scan] looks for markers in a file with this slash-separated
// path. Without allTypes, it does so only in the YAML files that Flux reads.
func Handles(path string, allTypes bool) bool {
	return isYAML(path) || allTypes && readerFor(path) != nil
}

func isYAML(file string) bool {
	ext := path.Ext(file)
	return ext == ".yaml" || ext == ".yml" || path.Base(file) == "Kustomization"
}

// People keep versions in these too. They are not edited, but a marker in one is reported.
// Prose and programs are left out: a marker there is an example, and they are most of a repository.
var (
	uneditedExtensions = strings.Fields(`
		.tpl .tmpl .gotmpl .tftpl .template .j2 .jinja .jinja2 .erb
		.cue .dhall .pkl .k .nix .bicep .nomad .star .bzl .bazel .gradle
		.json5 .jsonc .ini .cfg .conf .properties .container .image .service
		.sh .bash .envrc .mk .just`)
	uneditedNames = strings.Fields("makefile gnumakefile justfile tiltfile earthfile jenkinsfile vagrantfile")
)

func readerFor(file string) reader {
	if isYAML(file) {
		return readYAML
	}
	base := strings.ToLower(path.Base(file))
	ext := path.Ext(base)
	switch ext {
	case ".yaml", ".yml": // in upper case, which Flux passes over
		return readYAML
	case ".tf", ".tfvars", ".tofu", ".hcl":
		return readHCL
	case ".toml":
		return readTOML
	case ".jsonnet", ".libsonnet":
		return readJsonnet
	case ".env":
		return readEnv
	case ".orig", ".rej", ".bak", ".swp", ".md", ".txt", ".go", ".dockerignore":
		return nil
	}
	switch {
	case strings.HasSuffix(base, "~"):
		return nil
	case dockerfile.Named(base):
		return readDockerfile
	case strings.HasPrefix(base, ".env."):
		return readEnv
	case slices.Contains(uneditedExtensions, ext), slices.Contains(uneditedNames, base):
		return readUnedited
	}
	return nil
}

var inUneditedFile = reason.New(reason.FileTypeUnknown, "this type of file is not edited").
	WithFix("move the value to a YAML, HCL, TOML, Jsonnet or .env file or a Dockerfile, or remove the marker")

// readUnedited reports only well-formed markers: anything else may be a script's way of writing one.
func readUnedited(data []byte) ([]sighting, fingerprint) {
	isMalformed := func(s sighting) bool { return parseComment(s.comment).problem.Code != "" }
	return slices.DeleteFunc(unreadable(data, inUneditedFile), isMalformed), fingerprint{}
}
