package main

import (
	"github.com/spf13/cobra"

	"github.com/tagtide/tagtide/artifacts"
)

func newPullCommand(g *globals) *cobra.Command {
	var (
		t       transfer
		options artifacts.PullOptions
	)
	cmd := &cobra.Command{
		Use:   "pull oci://HOST/REPOSITORY[:TAG|@DIGEST] DIR",
		Short: "Pull an OCI artifact and unpack it into a directory",
		Long: `Pull an OCI artifact and unpack its files into DIR. Files of the same names are
replaced and others stay. Nothing is written until every layer has passed
its digest; signatures are not checked. Logins come from Docker's config and
credential helpers. The artifact's address is printed with its digest.`,
		Example: `  tagtide pull oci://registry.example.com/shop/config:1.4.0 ./config`,
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			remote, reference, err := t.open(g, cmd, args[0])
			if err != nil {
				return err
			}
			options.Limits, options.Progress = t.limits, t.advance
			options.LeftOut = func(o artifacts.Omission) { g.log.Warn("left out " + o.String()) }
			stop := t.show(g, "pulling")
			pulled, err := artifacts.Pull(cmd.Context(), remote, reference, args[1], options)
			stop()
			if err != nil {
				return failed(err)
			}
			return printTransfer(g, remote, reference, pulled)
		},
	}
	cmd.Flags().StringVar(&options.MediaType, "media-type", "", "unpack only layers of this media `type`")
	t.bind(cmd.Flags())
	t.mirrors.bind(cmd.Flags())
	return cmd
}
