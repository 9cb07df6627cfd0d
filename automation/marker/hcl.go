package marker

import (
	"bytes"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/tagtide/tagtide/internal/support/yamltext"
	"github.com/tagtide/tagtide/reason"
)

// readHCL takes comments from HCL's lexer, and the role of each string from its parser.
func readHCL(data []byte) ([]sighting, fingerprint) {
	if problem := checkHCLSize(data); problem.Code != "" {
		return unreadable(data, problem), fingerprint{}
	}
	tokens, diagnostics := hclsyntax.LexConfig(data, "", hcl.InitialPos)
	if diagnostics.HasErrors() {
		return unreadable(data, notHCL(data, diagnostics)), fingerprint{}
	}
	if problem := checkHCLTokens(tokens); problem.Code != "" {
		return unreadable(data, problem), fingerprint{}
	}
	found := hclRegions(data, tokens)
	file, diagnostics := hclsyntax.ParseConfig(withSimpleText(data, tokens), "", hcl.InitialPos)
	if diagnostics.HasErrors() {
		return unreadable(data, notHCL(data, diagnostics)), fingerprint{}
	}
	marked := hclStrings{}
	for _, r := range found.kept {
		if r.value != nil {
			marked[r.value.start] = r.value
		}
	}
	marked.body(file.Body.(*hclsyntax.Body))
	return found.sightings()
}

// notHCL gives the first error's summary. Its detail could quote the file.
func notHCL(data []byte, diagnostics hcl.Diagnostics) reason.Reason {
	first, line := diagnostics[0], 1
	if first.Subject != nil {
		line += yamltext.CountLines(data[:min(first.Subject.Start.Byte, len(data))])
	}
	return reason.New(reason.FileUnparsable, "the file does not parse as HCL: line %d: %s", line, first.Summary).
		WithFix("%s", syntaxFix(data, "correct it"))
}

// hclRegions finds the comments and texts. Each string is a key until the parser says otherwise.
func hclRegions(data []byte, tokens hclsyntax.Tokens) *regions {
	found := newRegions(data)
	var openQuotes []hcl.Pos
	var last *literal // the string that ends the line so far
	for _, token := range tokens {
		start, end := token.Range.Start.Byte, token.Range.End.Byte
		switch token.Type {
		case hclsyntax.TokenComma, hclsyntax.TokenCParen:
		case hclsyntax.TokenOQuote:
			openQuotes = append(openQuotes, token.Range.Start)
			last = nil
		case hclsyntax.TokenCQuote:
			opening := openQuotes[len(openQuotes)-1]
			openQuotes = openQuotes[:len(openQuotes)-1]
			last = nil
			// A string over several lines may have markers of its own, and is no single value.
			if opening.Line == token.Range.Start.Line {
				last = &literal{start: opening.Byte, end: end, role: asKey}
			}
		case hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit:
			found.add(region{kind: textRegion, start: start, end: end})
			last = nil
		case hclsyntax.TokenComment:
			comment := region{kind: lineComment, start: start, value: last}
			comment.end = start + len(bytes.TrimRight(token.Bytes, "\r\n"))
			if hasAt(data, start, "/*") {
				comment.kind = blockComment
			}
			found.add(comment)
			if bytes.ContainsRune(token.Bytes, '\n') {
				last = nil
			}
		default:
			last = nil
		}
	}
	return found
}

// withSimpleText returns a copy in which each run of literal text is one token. The parser
// joins such tokens in square time, and a heredoc has one for each line. Offsets stay.
func withSimpleText(data []byte, tokens hclsyntax.Tokens) []byte {
	isText := func(token hclsyntax.Token) bool {
		return token.Type == hclsyntax.TokenStringLit || token.Type == hclsyntax.TokenQuotedLit
	}
	simple := bytes.Clone(data)
	for i := 1; i < len(tokens); i++ {
		if before := tokens[i-1]; isText(before) && isText(tokens[i]) {
			for at := before.Range.Start.Byte; at < before.Range.End.Byte; at++ {
				simple[at] = '.'
			}
		}
	}
	return simple
}

// hclStrings gives the strings that stand before a marker their roles. It follows
// only the ways by which a string can become a value.
type hclStrings map[int]*literal // by start

func (h hclStrings) body(body *hclsyntax.Body) {
	for _, attribute := range body.Attributes {
		h.expression(attribute.Expr, asValue)
	}
	for _, block := range body.Blocks {
		h.body(block.Body)
	}
}

func (h hclStrings) expression(expression hclsyntax.Expression, as role) {
	switch e := expression.(type) {
	case *hclsyntax.TemplateExpr, *hclsyntax.TemplateWrapExpr:
		if value := h[e.Range().Start.Byte]; value != nil {
			value.role = as
		}
	case *hclsyntax.ParenthesesExpr:
		h.expression(e.Expression, as)
	case *hclsyntax.TupleConsExpr:
		for _, item := range e.Exprs {
			h.expression(item, as)
		}
	case *hclsyntax.ObjectConsExpr:
		for _, item := range e.Items {
			h.expression(item.ValueExpr, asValue)
		}
	case *hclsyntax.ConditionalExpr:
		h.expression(e.TrueResult, as)
		if !isChoiceOnOneLine(e) {
			h.expression(e.FalseResult, as)
		}
	case *hclsyntax.ForExpr:
		h.expression(e.CollExpr, as)
		h.expression(e.ValExpr, as)
	case *hclsyntax.IndexExpr:
		h.expression(e.Collection, as)
	case *hclsyntax.RelativeTraversalExpr:
		h.expression(e.Source, as)
	case *hclsyntax.FunctionCallExpr:
		for i, argument := range e.Args {
			h.expression(argument, max(as, argumentRole(e.Name, i)))
		}
	}
}

// isChoiceOnOneLine reports whether a marker behind a conditional could mean either of two strings.
func isChoiceOnOneLine(e *hclsyntax.ConditionalExpr) bool {
	_, isString := e.TrueResult.(*hclsyntax.TemplateExpr)
	return isString && e.TrueResult.Range().End.Line == e.FalseResult.Range().Start.Line
}

// passingFunctions return their arguments, or some of them, as they are.
var passingFunctions = strings.Fields(`
	coalesce coalescelist compact concat distinct flatten jsonencode merge nonsensitive
	sensitive tolist tomap toset tostring try yamlencode`)

// argumentRole knows the functions of Terraform and Terragrunt. Arguments count from 0.
func argumentRole(function string, position int) role {
	switch {
	case slices.Contains(passingFunctions, function):
		return asValue
	case function == "lookup" && position == 2, function == "optional", function == "get_env" && position == 1:
		return asValue // a default
	case function == "format" && position > 0:
		return asArgument
	}
	return asKey
}
