package git

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxIncludeDepth is ssh's own limit.
const maxIncludeDepth = 16

// keywordsRead are those that [sshTarget.interpret] looks at.
var keywordsRead = []string{
	"hostname", "port", "user", "hostkeyalias", "proxyjump", "proxycommand",
	"identityfile", "certificatefile", "identitiesonly", "identityagent",
	"userknownhostsfile", "globalknownhostsfile", "revokedhostkeys",
}

// blockState says whether the lines under a Host or a Match apply.
type blockState int

const (
	blockSkipped blockState = iota
	// blockUndecided has a condition that only ssh can test, such as a command.
	blockUndecided
	blockApplies
)

// configReader stands in for "ssh -G" where ssh is not installed. It refuses a
// file whose answer depends on what it cannot work out.
type configReader struct {
	target  sshTarget
	options sshOptions
	// "Match final" has the files read a second time, for the host that the first reading gave.
	wantsFinal, final bool
	// undecided maps each keyword that an undecided block may set to the first such line.
	undecided map[string]string
}

// readConfig returns the options that ~/.ssh/config sets.
func (t sshTarget) readConfig() (sshOptions, error) {
	c, err := t.readEveryBlock()
	if err != nil {
		return nil, err
	}
	for _, keyword := range append(keywordsRead, "canonicalizehostname") {
		if place, ok := c.undecided[keyword]; ok {
			return nil, fmt.Errorf("%s: only ssh can tell what follows from this line, and it is not installed", place)
		}
	}
	if port := c.options.first("port"); port != "" {
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, fmt.Errorf("the Port %q is not a port's number", port)
		}
	}
	return c.options, nil
}

// maySet reports whether ~/.ssh/config sets a keyword, or has a block that may do so.
func (t sshTarget) maySet(keyword string) (bool, error) {
	c, err := t.readEveryBlock()
	if err != nil {
		return false, err
	}
	_, undecided := c.undecided[keyword]
	return undecided || c.options[keyword] != nil, nil
}

func (t sshTarget) readEveryBlock() (*configReader, error) {
	c := &configReader{target: t, options: sshOptions{}, undecided: map[string]string{}}
	if plainUser.MatchString(t.user) {
		c.options["user"] = []string{t.user}
	}
	if t.port != "" {
		c.options["port"] = []string{t.port}
	}
	if err := c.readFile(t.configFile(), blockApplies, 0); err != nil {
		return nil, err
	}
	c.options["hostname"] = []string{strings.ToLower(c.hostName())}
	if !c.wantsFinal {
		return c, nil
	}
	c.final = true
	return c, c.readFile(t.configFile(), blockApplies, 0)
}

// hostName returns the host to connect to, as far as the lines so far say.
func (c *configReader) hostName() string {
	name := cmp.Or(c.options.first("hostname"), "%h")
	return strings.NewReplacer("%h", c.target.host, "%%", "%").Replace(name)
}

// configLine splits a line into its keyword and the rest.
var configLine = regexp.MustCompile(`^\s*(\w+)\s*=?(.*)$`)

// readFile reads a file under the block that includes it.
func (c *configReader) readFile(path string, outer blockState, depth int) error {
	if depth > maxIncludeDepth {
		return fmt.Errorf("%s: files are included more than %d deep", path, maxIncludeDepth)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	state := outer
	for i, line := range strings.Split(strings.TrimPrefix(string(text), byteOrderMark), "\n") {
		parts := configLine.FindStringSubmatch(strings.TrimSpace(line))
		if parts == nil {
			continue // it is blank, or a comment
		}
		place := fmt.Sprintf("%s:%d", path, i+1)
		keyword := strings.ToLower(parts[1])
		args, err := splitArguments(parts[2])
		if err != nil {
			return fmt.Errorf("%s: %w", place, err)
		}
		switch keyword {
		case "host":
			state = min(outer, c.matchHost(args))
		case "match":
			state = min(outer, c.matchCriteria(args))
		case "include":
			err = c.include(args, state, depth)
		default:
			c.set(keyword, args, state, place)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// splitArguments splits at spaces outside quotes, and stops at a comment.
func splitArguments(text string) (args []string, err error) {
	for {
		text = strings.TrimLeft(text, " \t")
		if text == "" || text[0] == '#' {
			break
		}
		var arg string
		arg, text, err = cutArgument(text)
		if err != nil {
			return nil, err
		}
		args = append(args, arg)
	}
	if len(args) == 0 {
		return nil, errors.New("the keyword has no value")
	}
	return args, nil
}

func cutArgument(text string) (first, rest string, err error) {
	var arg []byte
	var quote byte // the one that is open
	for i := 0; i < len(text); i++ {
		escapable := `"'\`
		if quote == 0 {
			escapable += " "
		}
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text) && strings.IndexByte(escapable, text[i+1]) >= 0:
			i++
			arg = append(arg, text[i])
		case quote == 0 && (c == ' ' || c == '\t'):
			return string(arg), text[i:], nil
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		default:
			arg = append(arg, c)
		}
	}
	if quote != 0 {
		return "", "", errors.New("a quote is not closed")
	}
	return string(arg), "", nil
}

func (c *configReader) matchHost(patterns []string) blockState {
	host := c.target.host
	if c.final {
		host = c.hostName()
	}
	if matchesPatterns(patterns, host) {
		return blockApplies
	}
	return blockSkipped
}

func (c *configReader) matchCriteria(args []string) blockState {
	state := blockApplies
	for len(args) > 0 {
		criterion, negated := strings.CutPrefix(strings.ToLower(args[0]), "!")
		criterion, value, joined := strings.Cut(criterion, "=")
		if joined {
			_, value, _ = strings.Cut(args[0], "=")
		}
		args = args[1:]
		takesValue := !slices.Contains([]string{"all", "canonical", "final"}, criterion)
		if takesValue && !joined && len(args) > 0 {
			value = args[0]
			args = args[1:]
		}
		met, decided := c.meets(criterion, value)
		if !decided {
			state = min(state, blockUndecided)
		} else if met == negated {
			state = blockSkipped
		}
	}
	return state
}

func (c *configReader) meets(criterion, list string) (met, decided bool) {
	hostIs := func(host string) bool {
		return matchesPatterns(strings.Split(strings.ToLower(list), ","), strings.ToLower(host))
	}
	switch criterion {
	case "all":
		return true, true
	case "final":
		c.wantsFinal = true
		return c.final, true
	case "canonical":
		return c.final, true
	case "host":
		return hostIs(c.hostName()), true
	case "originalhost":
		return hostIs(c.target.host), true
	case "user":
		return matchesPatterns(strings.Split(list, ","), cmp.Or(c.options.first("user"), c.target.account)), true
	case "localuser":
		return matchesPatterns(strings.Split(list, ","), c.target.account), true
	}
	return false, false
}

func (c *configReader) include(patterns []string, state blockState, depth int) error {
	for _, pattern := range patterns {
		if below, ok := strings.CutPrefix(pattern, "~/"); ok {
			pattern = filepath.Join(c.target.home, below)
		} else if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(c.target.home, ".ssh", pattern)
		}
		files, _ := filepath.Glob(pattern) // a malformed pattern matches no file
		for _, file := range files {
			hidden := filepath.Base(file)[0] == '.' && filepath.Base(pattern)[0] != '.'
			if info, err := os.Stat(file); hidden || err != nil || info.IsDir() {
				continue
			}
			if err := c.readFile(file, state, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// set keeps the first value of a keyword, except of those that add to a list.
func (c *configReader) set(keyword string, args []string, state blockState, place string) {
	adds := keyword == "identityfile" || keyword == "certificatefile"
	settled := !adds && c.options[keyword] != nil
	if keyword == "proxyjump" || keyword == "proxycommand" { // the first of either counts
		settled = c.options["proxyjump"] != nil || c.options["proxycommand"] != nil
	}
	asksDNS := keyword == "canonicalizehostname" && !strings.EqualFold(args[0], "no")
	switch {
	case state == blockSkipped || settled:
	case state == blockUndecided || asksDNS:
		c.undecided[keyword] = cmp.Or(c.undecided[keyword], place)
	case !adds:
		c.options[keyword] = args
	case !slices.Contains(c.options[keyword], args[0]):
		c.options[keyword] = append(c.options[keyword], args[0])
	}
}
