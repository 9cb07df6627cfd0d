// Package usertemplate runs the templates that users write: text/template with
// Sprig's hermetic functions.
package usertemplate

import (
	"context"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
)

// Template is a parsed template. It is safe for concurrent use.
type Template struct {
	parsed *template.Template
}

// Parse reads a template. Errors call it by name.
func Parse(name, text string) (*Template, error) {
	parsed, err := template.New(name).Funcs(sprig.HermeticTxtFuncMap()).Parse(text)
	if err != nil {
		return nil, err
	}
	return &Template{parsed}, nil
}

// Execute returns the template's output for data.
func (t *Template) Execute(ctx context.Context, data any) (string, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	var out strings.Builder
	if err := t.parsed.Execute(&out, data); err != nil {
		return "", err
	}
	return out.String(), nil
}
