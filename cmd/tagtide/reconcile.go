package main

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tagtide/tagtide/internal/objects"
)

func newReconcileCommand(g *globals) *cobra.Command {
	var server serverFlags
	cmd := &cobra.Command{
		Use:   "reconcile KIND [NAMESPACE/]NAME",
		Short: "Have a running server act on an object now, and wait for the result",
		Long: `Have a running server scan, fetch or commit for one object now, and wait for
the result. Objects that depend on it follow by themselves. The exit status is
1 if the object is not ready afterwards. A read token cannot do this. The
namespace may be left out if only one has that name.

` + tokenHelp,
		Example: `  tagtide reconcile imagerepository apps/web
  tagtide reconcile gitrepo flux-system -n flux-system --timeout 2m`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			namespace, name := server.object(args[1])
			if namespace == "" {
				switch rows, _, err := server.list(cmd.Context(), args[0], "", name); {
				case err != nil:
					return err
				case len(rows) == 0:
					return fmt.Errorf("the server has no %s %s; tagtide get lists its objects", args[0], name)
				case len(rows) > 1:
					return fmt.Errorf("%d namespaces have a %s %s; name one, as in %s/%[3]s", len(rows), rows[0].Kind, name, rows[0].Metadata.Namespace)
				default:
					namespace = rows[0].Metadata.Namespace
				}
			}
			body, err := json.Marshal(objects.Key{Kind: objects.Kind(args[0]), Namespace: namespace, Name: name})
			if err != nil {
				return err
			}
			answer, err := server.call(cmd.Context(), http.MethodPost, "/api/v1/reconcile", body)
			if err != nil {
				return err
			}
			var row objectRow
			if err := json.Unmarshal(answer, &row); err != nil {
				return fmt.Errorf("the server's answer: %w", err)
			}
			if g.wantsJSON() {
				err = printJSON(answer)
			} else {
				err = printObjectRows(g.style, []objectRow{row})
			}
			if err == nil && row.ready().Status != metav1.ConditionTrue {
				return errFailed
			}
			return err
		},
	}
	cmd.ValidArgsFunction = server.completeObjects
	server.bind(cmd.Flags())
	return cmd
}
