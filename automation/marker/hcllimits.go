package marker

import (
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/tagtide/tagtide/reason"
)

const (
	// maxHCLPieces bounds the lexer, which holds all tokens at once. Text in strings
	// and comments counts, since only the lexer can tell it from code.
	maxHCLPieces = 1_000_000
	// maxHCLTokens bounds the parser, which takes some hundred bytes for each.
	maxHCLTokens = 300_000
	// maxNumberBytes bounds a number, which is read in square time.
	maxNumberBytes = 1000
)

func checkHCLSize(data []byte) reason.Reason {
	pieces, inWord := 0, false
	for _, c := range data {
		continuesWord := inWord && isNameByte(c)
		if c != ' ' && !continuesWord {
			pieces++
		}
		inWord = isNameByte(c)
	}
	if pieces > maxHCLPieces {
		return tooLarge("the file has more than the limit of %d words and signs", maxHCLPieces)
	}
	return reason.Reason{}
}

var hclClosers = map[hclsyntax.TokenType]hclsyntax.TokenType{
	hclsyntax.TokenOBrace:          hclsyntax.TokenCBrace,
	hclsyntax.TokenOBrack:          hclsyntax.TokenCBrack,
	hclsyntax.TokenOParen:          hclsyntax.TokenCParen,
	hclsyntax.TokenTemplateInterp:  hclsyntax.TokenTemplateSeqEnd,
	hclsyntax.TokenTemplateControl: hclsyntax.TokenTemplateSeqEnd,
}

// checkHCLTokens also bounds the parser's recursion, which has no limit of its own. That goes one
// level down at each bracket, and, until the next item starts, at some operators and each directive.
func checkHCLTokens(tokens hclsyntax.Tokens) reason.Reason {
	if len(tokens) > maxHCLTokens {
		return tooLarge("the file has more than the limit of %d tokens", maxHCLTokens)
	}
	type level struct {
		closer hclsyntax.TokenType
		depth  int
	}
	open, depth := []level{{closer: hclsyntax.TokenEOF}}, 0
	for i, token := range tokens[:len(tokens)-1] {
		inner := open[len(open)-1]
		switch token.Type {
		case inner.closer:
			open = open[:len(open)-1]
			depth = inner.depth - 1
		case hclsyntax.TokenComma, hclsyntax.TokenEqual:
			depth = inner.depth
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar:
			depth++
		case hclsyntax.TokenTemplateControl:
			depth++ // the directive's body lies behind its braces
		case hclsyntax.TokenOBrack:
			if tokens[i+1].Type == hclsyntax.TokenStar {
				depth++ // a splat takes all that follows it
			}
		case hclsyntax.TokenNumberLit:
			if len(token.Bytes) > maxNumberBytes {
				return tooLarge("the file has a number of more than the limit of %d digits", maxNumberBytes)
			}
		}
		if closer, opens := hclClosers[token.Type]; opens {
			depth++
			open = append(open, level{closer: closer, depth: depth})
		}
		if depth > maxNesting {
			return tooDeep()
		}
	}
	return reason.Reason{}
}
