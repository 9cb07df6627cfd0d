package usertemplate

import (
	"math"
	"reflect"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"time"
)

// charge returns an error if a call would pass a limit.
func (r *run) charge(family string, args arguments) error {
	if comparisons(family, args) > maxComparisons {
		return errSearch
	}
	if strings.HasPrefix(family, "regex") && family != "regexquotemeta" {
		return r.chargeRegex(family, args)
	}
	return r.step(bytesRead(family, args) + bytesMade(family, args))
}

// bytesRead takes it that a function reads all that its arguments hold. The
// exceptions let a loop fill a list or a dict, or pass the data on, at little cost.
func bytesRead(family string, args arguments) float64 {
	switch family {
	case "list", "tuple", "append", "push", "prepend", "concat", "first", "last", "rest", "initial", "reverse",
		"compact", "get", "set", "unset", "haskey", "dig", "pick", "pluck", "keys", "values",
		"default", "empty", "coalesce", "all", "any", "ternary", "kindis", "kindof", "typeis", "typeislike", "typeof":
		return args.sum(ownSize)
	case "omit":
		return args.sum(sizeWithKeys)
	case "slice", "merge", "mergeoverwrite":
		return args[1:].sum(fullSize)
	case "has":
		return fullSize(args[0])
	case "dict":
		var keys arguments
		for i := 0; i < len(args); i += 2 {
			keys = append(keys, args[i])
		}
		return keys.sum(fullSize)
	case "tojson", "toprettyjson", "torawjson", "js", "html", "quote":
		return args.sum(escapedSize)
	case "printf":
		return printfBytes(args.text(0), args[1:])
	default:
		return args.sum(fullSize)
	}
}

// bytesMade covers the functions whose result can be far larger than their arguments.
func bytesMade(family string, args arguments) float64 {
	switch family {
	case "repeat":
		return max(0, args.number(0)) * args.length(1)
	case "indent", "nindent":
		return max(0, args.number(0)) * (args.count(1, "\n") + 1)
	case "replace":
		return args.count(2, args.text(0)) * args.length(1)
	case "wrapwith":
		lines := 2 * args.length(2) / max(1, args.number(0))
		return lines * args.length(1)
	case "join":
		return args.length(0) * joinedItems(concrete(args[1]))
	case "splitlist":
		return args.count(1, args.text(0)) * itemBytes
	case "split":
		return args.count(1, args.text(0)) * 2 * itemBytes
	case "splitn":
		return args.count(2, args.text(0)) * 2 * itemBytes
	case "fromjson":
		items := args.count(0, ",") + args.count(0, "[") + 4*args.count(0, "{")
		return items * itemBytes
	case "until":
		return countingBytes(0, args.number(0), 1)
	case "untilstep":
		return countingBytes(args.number(0), args.number(1), args.number(2))
	case "seq":
		return seqBytes(args)
	default:
		return 0
	}
}

func joinedItems(list reflect.Value) float64 {
	if !isList(list) {
		return 0
	}
	return float64(list.Len())
}

func seqBytes(args arguments) float64 {
	switch len(args) {
	case 1:
		return countingBytes(1, args.number(0), 1)
	case 2:
		return countingBytes(args.number(0), args.number(1), 1)
	case 3:
		return countingBytes(args.number(0), args.number(2), args.number(1))
	default:
		return 0
	}
}

func countingBytes(start, stop, stride float64) float64 {
	if math.Abs(stop)+math.Abs(stride) >= math.MaxInt/2 {
		return math.Inf(1) // the counter could wrap around, and never arrive
	}
	return math.Abs(stop-start) / max(1, math.Abs(stride)) * itemBytes
}

// printfBytes allows for widths, which pad every item of a list, and for indexes,
// which print an argument many times.
func printfBytes(format string, args arguments) float64 {
	padding, copies := 0.0, 1.0
	verbCount := float64(strings.Count(format, "%"))
	_, verbs, _ := strings.Cut(format, "%")
	for verb := range strings.SplitSeq(verbs, "%") {
		afterFlags := strings.TrimLeft(verb, "+-# .*[]0123456789")
		flags := strings.TrimSuffix(verb, afterFlags)
		for digits := range strings.FieldsFuncSeq(flags, func(r rune) bool { return r < '0' || r > '9' }) {
			width, _ := strconv.ParseFloat(digits, 64) // infinite if too large
			padding += width
		}
		if strings.Contains(flags, "*") {
			padding += 2 * args.sum(asWidth) // the width and the precision
		}
		if strings.Contains(flags, "[") {
			copies = verbCount
		}
		if padding > maxValueBytes {
			return math.Inf(1)
		}
	}
	printed := args.sum(func(v reflect.Value) float64 { return paddedSize(v, padding) })
	return float64(len(format)) + copies*printed
}

// asWidth is the most that fmt pads by if it takes v for a "*".
func asWidth(v reflect.Value) float64 {
	const widest = 1e6
	switch v = concrete(v); {
	case v.CanInt():
		return min(widest, math.Abs(float64(v.Int())))
	case v.CanUint():
		return min(widest, float64(v.Uint()))
	default:
		return 0
	}
}

// comparisons covers the functions that hold each part of one argument against another.
func comparisons(family string, args arguments) float64 {
	const bytesAtOnce = 64
	switch family {
	case "contains", "split", "splitlist", "splitn", "replace":
		return args.length(0) * args.length(len(args)-1) / bytesAtOnce
	case "trimall":
		return args.length(0) * args.length(1) / 4
	case "without":
		return ownSize(args[0]) / itemBytes * float64(len(args)) * 4
	case "printf":
		return args.count(0, "*") * float64(len(args))
	default:
		return 0
	}
}

// chargeRegex bounds the search for one match by the sizes of pattern and text.
func (r *run) chargeRegex(family string, args arguments) error {
	if args.length(0) > maxPatternBytes {
		return errPattern
	}
	states, groups, valid := patternSize(args.text(0))
	if !valid {
		return nil // the function deals with that in its own way
	}
	if states > maxPatternStates {
		return errPattern
	}
	if states*(1+groups/16)*args.length(1) > maxComparisons {
		return errSearch
	}
	if family == "regexmatch" || family == "regexfind" {
		return r.step(args.sum(ownSize))
	}
	matches, err := r.countMatches(args.text(0), args.text(1))
	if err != nil {
		return err
	}
	size := args.sum(ownSize) + matches*itemBytes
	if strings.HasPrefix(family, "regexreplace") {
		size += matches*args.length(2) + args.count(2, "$")*args.length(1)
	}
	return r.step(size)
}

func patternSize(pattern string) (states, groups float64, valid bool) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0, 0, false
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return 0, 0, false
	}
	return float64(len(program.Inst)), float64(parsed.MaxCap()), true
}

// countMatches rehearses a search for all matches. Each can cost a pass over the
// whole text, and only a rehearsal tells whether it does.
func (r *run) countMatches(pattern, text string) (matches float64, err error) {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return 0, err
	}
	defer func() {
		if stop := recover(); stop != nil && err == nil {
			panic(stop)
		}
	}()
	started, cpuAtStart := time.Now(), threadCPU()
	compiled.ReplaceAllStringFunc(text, func(string) string {
		matches++
		err = r.step(0)
		if time.Since(started) > time.Second && threadCPU()-cpuAtStart > time.Second {
			err = errSearch
		}
		if err != nil {
			panic(err) // the only way out of the search
		}
		return ""
	})
	return matches, nil
}
