package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tagtide/tagtide/automation/marker"
	"github.com/tagtide/tagtide/internal/app"
	"github.com/tagtide/tagtide/internal/controller/commits"
	"github.com/tagtide/tagtide/internal/objects"
)

func newRollbackCommand(g *globals) *cobra.Command {
	var f commitFlags
	var to string
	cmd := &cobra.Command{
		Use:   "rollback -f PATH NAMESPACE/NAME --reason TEXT",
		Short: "Commit a policy's previous version, and block the one taken out",
		Long: `Take a policy's newest version out of Git, in one commit: each place that has it
goes to the version that stood there before, and a Block keeps it out. The commit
goes straight to the branch that the automation checks out, or into a pull request
if that branch refuses it. No server is needed, but gates must pass the version.`,
		Example: `  tagtide rollback -f . apps/web --reason "INC-42" --dry-run
  tagtide rollback -f . apps/web --path apps/prod --to 1.0.3 --reason "INC-42"`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New(`name the policy, as in "tagtide rollback -f . apps/web --reason INC-42"`)
			}
			version, err := parseVersion(to)
			if err != nil {
				return fmt.Errorf("--to: %w", err)
			}
			if err := f.requireReason(); err != nil {
				return err
			}
			// The gates are those at the tip of the branch, however old a checkout is.
			f.branch.Checkouts, f.branch.Pull = true, true
			f.commitsItself = !f.dryRun
			ctx := cmd.Context()
			rollBack := func(a *app.App, c commits.Command) (commits.CommandResult, error) {
				if c.Policy.Kind == objects.ChartPolicy {
					version.Tag = strings.ReplaceAll(version.Tag, "_", "+")
				}
				a.Choose(ctx)
				return a.Updates.Rollback(ctx, c, version)
			}
			return f.commit(ctx, g, args[0], "Nothing changes.", rollBack)
		},
	}
	f.bindCommit(cmd)
	cmd.Flags().StringVar(&to, "to", "",
		"`version` for every place above it: TAG, TAG@DIGEST or DIGEST (default: the one before)")
	return cmd
}

var (
	tagPattern    = regexp.MustCompile(`^\w[\w.+-]{0,127}$`)
	digestPattern = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$`)
)

// parseVersion takes a tag, a digest, both or nothing.
func parseVersion(text string) (marker.Ref, error) {
	var version marker.Ref
	version.Tag, version.Digest, _ = strings.Cut(text, "@")
	if version.Digest == "" && strings.HasPrefix(text, "sha") && strings.Contains(text, ":") {
		version = marker.Ref{Digest: text}
	}
	return version, checkVersion(version)
}

func checkVersion(version marker.Ref) error {
	switch {
	case version.Tag != "" && !tagPattern.MatchString(version.Tag):
		return fmt.Errorf("%q is not a tag; write one as in 1.2.0", version.Tag)
	case version.Digest != "" && !digestPattern.MatchString(version.Digest):
		return fmt.Errorf("%q is not a digest; write sha256: and all 64 digits", version.Digest)
	}
	return nil
}
