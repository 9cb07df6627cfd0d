package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tagtide/tagtide/internal/app"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/objects"
)

// flagChoices has the values of the flags that take one of a few.
var flagChoices = map[string][]string{
	"output":       {"text", "json"},
	"log-format":   {"text", "json"},
	"log-level":    {"debug", "info", "warn", "error"},
	"controllers":  {string(app.Images), string(app.Sources)},
	"alphabetical": {"asc", "desc"},
	"numerical":    {"asc", "desc"},
}

var (
	completeFiles       = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	completeDirectories = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
)

// polish gives a command, and those below it, what follows from their usage
// texts: completions, and an error for wrong arguments that shows the right ones.
func polish(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		complete := cobra.FixedCompletions(flagChoices[f.Name], cobra.ShellCompDirectiveNoFileComp)
		switch placeholder, _ := pflag.UnquoteUsage(f); placeholder {
		case "path", "file":
			complete = completeFiles
		case "directory", "location":
			complete = completeDirectories
		}
		_ = cmd.RegisterFlagCompletionFunc(f.Name, complete) // it fails only for a flag that has one already
	})
	switch {
	case cmd.ValidArgsFunction != nil || cmd.HasSubCommands():
	case strings.HasSuffix(strings.TrimSuffix(cmd.Use, "]"), "DIR"):
		cmd.ValidArgsFunction = completeDirectories
	default:
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			if err == nil {
				return nil
			}
			if check(cmd, nil) == nil && !cmd.HasSubCommands() {
				// Cobra would call it an unknown command.
				err = fmt.Errorf("%q is one argument too many", args[len(args)-1])
			}
			return fmt.Errorf("%w\nusage: %s; see --help", err, cmd.UseLine())
		}
	}
	for _, below := range cmd.Commands() {
		polish(below)
	}
}

// completeObjects offers kinds, and then the server's objects of that kind. As
// with any completion, what goes wrong only leaves it empty.
func (f *serverFlags) completeObjects(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	switch len(args) {
	case 0:
		for _, kind := range objects.Kinds(objects.HasStatus) {
			names = append(names, strings.ToLower(string(kind)))
		}
	case 1:
		_ = flagsFromEnvironment(cmd.Flags())
		f.timeout = min(f.timeout, 2*time.Second)
		rows, _, _ := f.list(cmd.Context(), args[0], f.namespace, "")
		for _, row := range rows {
			names = append(names, row.Metadata.Namespace+"/"+row.Metadata.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completePolicies offers the policies in the files that -f names.
func (f *objectFlags) completePolicies(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	_ = flagsFromEnvironment(cmd.Flags())
	options, _ := f.options()
	options.Stdin = strings.NewReader("") // the shell's is the keyboard
	// Cobra parses the flags twice to complete them, which repeats each path.
	options.Paths = slices.Compact(slices.Sorted(slices.Values(options.Paths)))
	if set, err := gitops.Load(cmd.Context(), options); err == nil && len(args) == 0 {
		for _, e := range set.Entries {
			if e.Key.Kind.Has(objects.IsPolicy) {
				names = append(names, e.Key.Namespace+"/"+e.Key.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
