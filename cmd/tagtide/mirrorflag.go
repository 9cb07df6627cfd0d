package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/tagtide/tagtide/registry"
)

// mirrorFlag holds the values of --registry-mirror. They are parsed afterwards,
// since pflag would print a bad one, which may hold a login.
type mirrorFlag []string

func (f *mirrorFlag) bind(flags *pflag.FlagSet) {
	flags.StringArrayVar((*[]string)(f), "registry-mirror", nil,
		"`OLD=NEW`: ask NEW for the images and charts under OLD, and keep OLD in Git (repeatable)")
}

func (f *mirrorFlag) parse() (registry.Mirrors, error) {
	mirrors, err := registry.ParseMirrors(*f)
	if err != nil {
		return mirrors, fmt.Errorf("--registry-mirror, %w", err)
	}
	return mirrors, nil
}
