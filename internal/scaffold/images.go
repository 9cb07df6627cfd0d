package scaffold

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
	"github.com/tagtide/tagtide/registry"
)

var (
	// referenceKey matches the keys under which a whole reference is expected.
	referenceKey = regexp.MustCompile(`^(image|images|imageName|\w+Image|\w+_image)$`)
	reference    = regexp.MustCompile(`^(?:[^=\s]+=)?([^=@\s]+?)(?::(\w[\w.-]*))?(@sha[0-9]+:[0-9a-f]+)?$`)

	keysOfEmbeddedYAML = []string{"values", "valuesContent", "patch", "patchesStrategicMerge"}
	keysOfContainers   = []string{"containers", "initContainers", "services"}

	inBlockScalar = reason.New(reason.MarkerInBlockScalar,
		"an image's version is inside a block scalar, where a marker would be text").
		WithFix("write it as YAML fields, or in a file of its own, and run init again")
)

// splitReference reads [old=]name[:tag][@digest].
func splitReference(text string) (name, tag string, pinned, ok bool) {
	match := reference.FindStringSubmatch(text)
	if match == nil || canonical(match[1]) == "" {
		return "", "", false, false
	}
	return match[1], match[2], match[3] != "", true
}

// canonical returns the one name for all spellings of an image, or "" for text
// that names none.
func canonical(image string) string {
	repository, err := registry.ParseRepository(image)
	if err != nil {
		return ""
	}
	return repository.String()
}

// images searches a tree, reached through keys, in the shapes that workloads,
// Helm values, kustomizations and Compose files share. Nothing may keep keys.
func (s scope) images(n *yaml.Node, keys []string) {
	switch n.Kind {
	case yaml.ScalarNode:
		s.scalar(n, keys)
	case yaml.SequenceNode:
		for _, item := range n.Content {
			s.images(item, keys)
		}
	case yaml.MappingNode:
		s.mapping(n, keys)
		for i := 0; i+1 < len(n.Content); i += 2 {
			key := n.Content[i].Value
			isBookkeeping := len(keys) == 0 && (key == "status" || key == "metadata")
			if !isBookkeeping {
				s.images(n.Content[i+1], append(keys, key))
			}
		}
	}
}

func last(keys []string) string {
	if len(keys) == 0 {
		return ""
	}
	return keys[len(keys)-1]
}

func (s scope) scalar(n *yaml.Node, keys []string) {
	key := last(keys)
	switch {
	case yamltext.IsBlock(n) && slices.Contains(keysOfEmbeddedYAML, key):
		if embeddedVersion.MatchString(n.Value) {
			s.leave(n, inBlockScalar)
		}
	case referenceKey.MatchString(key):
		listsContainers := func(key string) bool { return slices.Contains(keysOfContainers, key) }
		s.wholeReference(n, key == "image" && slices.ContainsFunc(keys, listsContainers))
	}
}

// wholeReference finds name:tag in one value. Without certain, a value that
// has no tag may be anything, and is passed over in silence.
func (s scope) wholeReference(n *yaml.Node, certain bool) {
	name, tag, pinned, ok := splitReference(n.Value)
	switch {
	case s.claimed[n]:
	case ok && s.renamed[name] && !hasHost(name):
		if tag != "" {
			s.leave(n, reason.New(reason.SourceUnknown,
				"a kustomization renames %s, so that may be no real image", name).
				WithFix("set newTag beside newName and run init again"))
		}
	case ok && (tag != "" || certain || pinned):
		values := []value{s.valueOf(n, marker.Whole)}
		s.add(finding{kind: marker.Image, name: name, tag: tag, pinned: pinned, values: values})
	case certain && hasVariable(n.Value):
		s.leave(n, variable(n.Value))
	}
}

func (s scope) mapping(m *yaml.Node, keys []string) {
	text := func(key string) string { return yamltext.String(m, key) }
	isService := len(keys) == 2 && keys[0] == "services"
	switch {
	case text("newTag") != "":
		name := cmp.Or(text("newName"), text("name"))
		if bare, _, _, ok := splitReference(name); ok {
			name = bare
		}
		s.splitImage(name, yamltext.Get(m, "newTag"), yamltext.Get(m, "digest"))
	case text("op") != "" && strings.HasSuffix(text("path"), "/image") && text("value") != "":
		s.wholeReference(yamltext.Get(m, "value"), true)
	case text("image") != "" && yamltext.Get(m, "build") != nil && isService:
		s.claimed[yamltext.Get(m, "image")] = true // Compose builds it, and names the result
	case text("imageTag") != "":
		s.splitImage(s.imageName(m, keys), yamltext.Get(m, "imageTag"), yamltext.Get(m, "imageDigest"))
	case text("tag") != "":
		if name := s.imageName(m, keys); name != "" || isImageKey(last(keys)) {
			s.splitImage(name, yamltext.Get(m, "tag"), yamltext.Get(m, "digest"))
		}
	case text("version") != "" && isImageKey(last(keys)):
		s.splitImage(s.imageName(m, keys), yamltext.Get(m, "version"), yamltext.Get(m, "digest"))
	}
}

func isImageKey(key string) bool { return strings.Contains(strings.ToLower(key), "image") }

// imageName puts together the name of the image that a mapping describes.
func (s scope) imageName(m *yaml.Node, keys []string) string {
	own := func(key string) string { return yamltext.String(m, key) }
	inherited := func(key string) string { return s.inherited(append(slices.Clip(keys), key)...) }
	nameIn := func(get func(key string) string) string {
		repository := cmp.Or(get("repository"), get("imageRepository"), get("repo"))
		image := cmp.Or(get("image"), get("imageName"))
		switch {
		case repository != "" && image != "":
			return repository + "/" + image
		case image != "":
			return image
		case isImageKey(last(keys)):
			return cmp.Or(repository, get("name"))
		case hasHost(repository) || own("imageTag") != "":
			return repository
		}
		return "" // here, owner/name is as likely to be on a Git host
	}
	name := nameIn(own)
	if name == "" {
		name = nameIn(inherited)
	}
	if name == "" || hasHost(name) {
		return name
	}
	if host := cmp.Or(own("registry"), inherited("registry")); host != "" {
		return strings.TrimSuffix(host, "/") + "/" + name
	}
	return name
}

func hasHost(name string) bool {
	first, rest, _ := strings.Cut(name, "/")
	hasPath := rest != "" && rest[0] != '/'
	isHost := strings.ContainsAny(first, ".:") || first == "localhost"
	return hasPath && isHost && !strings.Contains(first, "@")
}

// splitImage finds a tag, and perhaps a digest, that stand apart from their name.
func (s scope) splitImage(name string, tag, digest *yaml.Node) *finding {
	switch {
	case s.claimed[tag]:
	case hasVariable(name):
		s.leave(tag, variable(name))
	case hasVariable(tag.Value):
		s.leave(tag, variable(tag.Value))
	case canonical(name) == "":
		s.leave(tag, reason.New(reason.SourceUnknown, "the files do not say which image has the tag %q", tag.Value).
			WithFix("set the image's repository beside the tag and run init again"))
	default:
		found := finding{kind: marker.Image, name: name}
		found.tag, _, found.pinned = strings.Cut(tag.Value, "@")
		part := marker.Tag
		if found.pinned {
			part = marker.TagDigest
		}
		found.values = []value{s.valueOf(tag, part)}
		if yamltext.String(digest) != "" && !s.claimed[digest] {
			found.pinned = true
			found.values = append(found.values, s.valueOf(digest, marker.Digest))
		}
		return s.add(found)
	}
	return nil
}

func (s scope) ociRepository(spec *yaml.Node) {
	ref := yamltext.Get(spec, "ref")
	url := cmp.Or(yamltext.String(spec, "url"), s.inherited("spec", "url"))
	if semver := yamltext.String(ref, "semver"); semver != "" {
		s.leave(yamltext.Get(ref, "semver"), isRange(url, semver))
	} else if yamltext.String(ref, "tag") != "" {
		found := s.splitImage(strings.TrimPrefix(url, "oci://"), yamltext.Get(ref, "tag"), yamltext.Get(ref, "digest"))
		if found != nil {
			found.insecure = yamltext.String(spec, "insecure") == "true"
		}
	}
}
