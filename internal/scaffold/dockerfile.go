package scaffold

import (
	"regexp"
	"strings"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/support/dockerfile"
	"github.com/tagtide/tagtide/reason"
)

// usesArg matches an image that is an ARG, or whose tag is one. It captures the name and the variable.
var usesArg = regexp.MustCompile(`^(?:([^$]+):)?\$(?:(\w+)|\{(\w+)\})$`)

// dockerfile finds the image of each stage, or the ARG that holds it or its tag.
func (s scope) dockerfile() {
	args := map[string]value{}
	seen := map[value]bool{}
	inStage := false
	for _, instruction := range s.file.dockerfile.Instructions {
		switch {
		case instruction.IsFrom:
			inStage = true
			s.stage(instruction, args, seen)
		case instruction.Value != nil && !inStage: // only an ARG before the first FROM can be used in one
			args[instruction.Variable] = value{start: instruction.Value.Start, end: instruction.Value.End}
		}
	}
}

func (s scope) stage(from dockerfile.Instruction, args map[string]value, seen map[value]bool) {
	if from.FromStage {
		return
	}
	if from.Value == nil {
		s.note(from.Start, reason.New(reason.NoRoomForMarker, "the image of this FROM is not one word on one line").
			WithFix("write it so and run init again"))
		return
	}
	v := value{start: from.Value.Start, end: from.Value.End}
	image, part := s.wordAt(v), marker.Whole
	if match := usesArg.FindStringSubmatch(image); match != nil {
		name, arg := match[1], args[match[2]+match[3]]
		if text := s.wordAt(arg); text != "" {
			v, image = arg, text
			if name != "" {
				image, part = name+":"+text, marker.Tag
			}
		}
	}
	if seen[v] || image == "scratch" {
		return
	}
	seen[v] = true
	v.part = part
	if name, tag, pinned, ok := splitReference(image); ok {
		s.add(finding{kind: marker.Image, name: name, tag: tag, pinned: pinned, values: []value{v}})
	} else if hasVariable(image) && !s.file.isMarked(v) {
		s.note(v.start, variable(image).WithFix("give the whole tag, or the whole image, an ARG with a default"))
	}
}

func (s scope) wordAt(v value) string {
	return strings.Trim(string(s.file.data[v.start:v.end]), `"'`)
}
