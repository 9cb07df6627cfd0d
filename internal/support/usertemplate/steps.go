package usertemplate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"
)

// The steps that are put into a tree. The parser does not know these names, so a
// template cannot call them itself. The first three hand their argument on.
const (
	valueStep = "_value"
	printStep = "_print"
	rangeStep = "_range"
	nestStep  = "_nest"
)

// stepRemover takes the steps out of an error's text.
var stepRemover = func() *strings.Replacer {
	var pairs []string
	for _, step := range []string{valueStep, printStep, rangeStep, nestStep} {
		pairs = append(pairs, "error calling "+step+": ", "", "<"+step+" ", "<", "("+step+" ", "(")
	}
	return strings.NewReplacer(pairs...)
}()

// stepInserter rewrites a tree so that every value passes through a step, as does
// every round of a loop and every call of a template.
type stepInserter struct {
	calls map[string]bool
	err   error
}

func (s *stepInserter) list(list *parse.ListNode, depth int) {
	if list == nil {
		return
	}
	var nodes []parse.Node
	for _, node := range list.Nodes {
		nodes = append(nodes, s.statement(node, depth)...)
	}
	list.Nodes = nodes
}

// statement returns what stands in the place of node.
func (s *stepInserter) statement(node parse.Node, depth int) []parse.Node {
	switch node := node.(type) {
	case *parse.ActionNode:
		if len(node.Pipe.Decl) == 0 {
			s.pipeline(node.Pipe, printStep, depth)
		} else {
			s.pipeline(node.Pipe, valueStep, depth)
		}
	case *parse.IfNode:
		s.branch(&node.BranchNode, valueStep, depth)
	case *parse.WithNode:
		s.branch(&node.BranchNode, valueStep, depth)
	case *parse.RangeNode:
		s.branch(&node.BranchNode, rangeStep, depth)
		node.List.Nodes = slices.Insert(node.List.Nodes, 0, nest(node.Pos, 0))
	case *parse.TemplateNode:
		if node.Pipe != nil {
			s.pipeline(node.Pipe, valueStep, depth)
		}
		levels := depth + 1
		return []parse.Node{nest(node.Pos, levels), node, nest(node.Pos, -levels)}
	}
	return []parse.Node{node}
}

func (s *stepInserter) branch(branch *parse.BranchNode, step string, depth int) {
	s.pipeline(branch.Pipe, step, depth)
	s.list(branch.List, depth+1)
	s.list(branch.ElseList, depth+1)
}

// pipeline turns "a | b" into "lastStep (_value (a) | b)". A step encloses what it
// checks, and does not follow it, so that errors point at the author's own words.
func (s *stepInserter) pipeline(pipe *parse.PipeNode, lastStep string, depth int) {
	depth += len(pipe.Cmds)
	if depth > maxNesting {
		s.err = errNesting
		return
	}
	var done []*parse.CommandNode
	for i, command := range pipe.Cmds {
		s.command(command, depth)
		step := lastStep
		if i+1 < len(pipe.Cmds) {
			step = stepBefore(pipe.Cmds[i+1])
		}
		soFar := pipelineOf(append(done, command)...)
		done = []*parse.CommandNode{callOf(step, soFar)}
	}
	pipe.Cmds = done
}

func (s *stepInserter) command(command *parse.CommandNode, depth int) {
	if len(command.Args)-1 > maxArguments {
		s.err = errArguments
	}
	step := stepBefore(command)
	for i, word := range command.Args {
		s.word(word, depth)
		if i > 0 && !isConstant(word) {
			command.Args[i] = pipelineOf(callOf(step, word))
		}
	}
}

func (s *stepInserter) word(word parse.Node, depth int) {
	switch word := word.(type) {
	case *parse.PipeNode:
		s.pipeline(word, valueStep, depth)
	case *parse.ChainNode:
		s.word(word.Node, depth)
	case *parse.IdentifierNode:
		s.calls[word.Ident] = true
		if makesKeys(word.Ident) {
			s.err = fmt.Errorf("function %q is not available: work on keys can pass the limit of %s of CPU time",
				word.Ident, maxCPU)
		}
	}
}

// stepBefore names the step for a command's arguments. The built-in eq and ne
// cannot be wrapped as other functions are, and print what they cannot compare.
func stepBefore(command *parse.CommandNode) string {
	function, isFunction := command.Args[0].(*parse.IdentifierNode)
	if isFunction && (function.Ident == "eq" || function.Ident == "ne") {
		return printStep
	}
	return valueStep
}

// isConstant reports whether word takes its type from the function that it is passed to.
func isConstant(word parse.Node) bool {
	switch word.Type() {
	case parse.NodeBool, parse.NodeNil, parse.NodeNumber, parse.NodeString:
		return true
	default:
		return false
	}
}

// nest is a step that prints nothing, and adds levels to the run's nesting.
func nest(at parse.Pos, levels int) parse.Node {
	number := &parse.NumberNode{
		NodeType: parse.NodeNumber, Pos: at, IsInt: true, Int64: int64(levels), Text: strconv.Itoa(levels),
	}
	return &parse.ActionNode{NodeType: parse.NodeAction, Pos: at, Pipe: pipelineOf(callOf(nestStep, number))}
}

func callOf(step string, argument parse.Node) *parse.CommandNode {
	at := argument.Position()
	words := []parse.Node{parse.NewIdentifier(step).SetPos(at), argument}
	return &parse.CommandNode{NodeType: parse.NodeCommand, Pos: at, Args: words}
}

func pipelineOf(commands ...*parse.CommandNode) *parse.PipeNode {
	return &parse.PipeNode{NodeType: parse.NodePipe, Pos: commands[0].Pos, Cmds: commands}
}
