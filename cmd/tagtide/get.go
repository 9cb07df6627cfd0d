package main

import (
	"cmp"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"
	"github.com/fluxcd/pkg/apis/meta"
	"github.com/spf13/cobra"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/support/terminal"
)

func newGetCommand(g *globals) *cobra.Command {
	var server serverFlags
	cmd := &cobra.Command{
		Use:   "get [KIND [[NAMESPACE/]NAME]]",
		Short: "List a running server's objects",
		Long: `List the objects of a running server, with what each is at and whether it is
ready. KIND takes kubectl's names, or "all".

` + tokenHelp,
		Example: `  tagtide get
  tagtide get imagepolicies -n apps
  tagtide get helmchart apps/podinfo -o json`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, namespace, name := "", server.namespace, ""
			if len(args) > 0 && args[0] != "all" {
				kind = args[0]
			}
			if len(args) > 1 {
				namespace, name = server.object(args[1])
			}
			rows, answer, err := server.list(cmd.Context(), kind, namespace, name)
			if err != nil {
				return err
			}
			switch {
			case len(rows) == 0 && name != "":
				return failed(fmt.Errorf("the server has no %s %s", args[0], args[1]))
			case g.wantsJSON():
				return printJSON(answer)
			case len(rows) == 0:
				g.log.Info("no objects found")
				return nil
			}
			return printObjectRows(g.style, rows)
		},
	}
	cmd.ValidArgsFunction = server.completeObjects
	server.bind(cmd.Flags())
	return cmd
}

// objectRow holds the fields of any kind that a table shows.
type objectRow struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Spec     struct {
		Suspend bool
		Type    string
	}
	Status struct {
		Conditions     []metav1.Condition
		Artifact       struct{ Revision string }
		LatestRef      struct{ Tag, Version string }
		LastScanResult *struct{ TagCount int }
		LastPushCommit string
	}
}

// at says what the object has arrived at: a revision, tag, commit or tag count.
func (o objectRow) at() string {
	s := o.Status
	if s.LastScanResult != nil {
		return english.Plural(s.LastScanResult.TagCount, "tag", "")
	}
	return terminal.ShortHashes(cmp.Or(s.Artifact.Revision, s.LatestRef.Tag, s.LatestRef.Version, s.LastPushCommit, "-"))
}

func (o objectRow) ready() metav1.Condition {
	if c := apimeta.FindStatusCondition(o.Status.Conditions, meta.ReadyCondition); c != nil {
		return *c
	}
	if o.Spec.Type == "oci" {
		return metav1.Condition{Status: metav1.ConditionTrue, Message: "an OCI Helm repository has no status"}
	}
	return metav1.Condition{Status: metav1.ConditionUnknown, Message: "not run yet"}
}

func printObjectRows(style terminal.Style, rows []objectRow) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "KIND\tNAME\tAT\t%s\tMESSAGE\n", style.Plain("READY"))
	for _, o := range rows {
		ready, colour := o.ready(), style.Yellow
		switch {
		case o.Spec.Suspend:
			ready.Status = "Suspended"
		case ready.Status == metav1.ConditionTrue:
			colour = style.Green
		case ready.Status == metav1.ConditionFalse:
			colour = style.Red
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", terminal.Line(o.Kind), terminal.Line(o.Metadata.Namespace+"/"+o.Metadata.Name),
			terminal.Line(o.at()), colour(terminal.Line(string(ready.Status))), style.Cell(ready.Message))
	}
	return table.Flush()
}
