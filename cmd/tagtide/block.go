package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/spf13/cobra"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/app"
	"github.com/tagtide/tagtide/internal/controller/commits"
)

type blockFlags struct {
	commitFlags
	versions commits.Versions
	lift     bool
}

func newBlockCommand(g *globals) *cobra.Command {
	var f blockFlags
	cmd := &cobra.Command{
		Use:   "block -f PATH NAMESPACE/NAME [VERSION] --reason TEXT",
		Short: "Commit a Block on a version, or lift one",
		Long: `Commit a Block on versions of a policy's image or chart to .tagtide/blocks/ of the
branch that the automation checks out. They are then never chosen, and the next
run moves Git off them. VERSION is a tag, a digest or TAG@DIGEST.`,
		Example: `  tagtide block -f . apps/web 1.2.0 --reason "INC-42"
  tagtide block -f . apps/web --range 2.0.x --path apps/prod --reason "needs the new schema"
  tagtide block -f . apps/web 1.2.0 --lift`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			policy, err := f.parse(args)
			if err != nil {
				return err
			}
			unchanged, do := "Nothing changes: that is blocked already.", (*commits.Controller).Block
			if f.lift {
				unchanged, do = "Nothing changes: .tagtide/ has no such Block.", (*commits.Controller).Lift
			}
			change := func(a *app.App, c commits.Command) (commits.CommandResult, error) {
				return do(a.Updates, cmd.Context(), c, f.versions)
			}
			return f.commit(cmd.Context(), g, policy, unchanged, change)
		},
	}
	f.bindCommit(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.versions.Tag, "tag", "", "`tag`, or a chart's version, to block")
	flags.StringVar(&f.versions.Range, "range", "", "semver `range` to block")
	flags.StringVar(&f.versions.Digest, "digest", "", "`digest` to block, under every tag")
	flags.BoolVar(&f.lift, "lift", false, "remove the Block instead")
	return cmd
}

// parse returns the policy's name, and takes in a version that stands behind it.
func (f *blockFlags) parse(args []string) (policy string, err error) {
	if len(args) == 0 {
		return "", errors.New(`name the policy, as in "tagtide block -f . apps/web 1.2.0 --reason INC-42"`)
	}
	policy, given := args[0], args[1:]
	if at := strings.IndexAny(policy, ":@"); at >= 0 {
		policy, given = policy[:at], append(given, policy[at+1:])
	}
	for _, text := range given {
		if f.versions != (commits.Versions{}) {
			return "", errors.New("the version is given twice; give it behind the policy or in flags")
		}
		version, err := parseVersion(text)
		if err != nil {
			return "", fmt.Errorf("%w, or give a range with --range", err)
		}
		f.versions = commits.Versions{Tag: version.Tag, Digest: version.Digest}
	}

	if err := checkVersion(marker.Ref{Tag: f.versions.Tag, Digest: f.versions.Digest}); err != nil {
		return "", err
	}
	if _, err := semver.NewConstraint(f.versions.Range); err != nil && f.versions.Range != "" {
		return "", fmt.Errorf("--range %q is not a semver range; write one as in 1.2.x", f.versions.Range)
	}
	switch {
	case f.lift:
		return policy, nil
	case f.versions == (commits.Versions{}):
		return "", errors.New("name what to block, with --tag, --range or --digest")
	}
	return policy, f.requireReason()
}
