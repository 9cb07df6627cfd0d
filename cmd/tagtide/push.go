package main

import (
	"cmp"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/credentials"
	"github.com/tagtide/tagtide/internal/transport"
	"github.com/tagtide/tagtide/registry"
)

func newPushCommand(g *globals) *cobra.Command {
	var (
		t            transfer
		options      artifacts.PushOptions
		annotations  []string
		reproducible bool
	)
	cmd := &cobra.Command{
		Use:   "push PATH oci://HOST/REPOSITORY[:TAG]",
		Short: "Pack a directory or file and push it as an OCI artifact",
		Long: `Pack a directory or file and push it in the layout of "flux push artifact", for
an OCIRepository to fetch. The tag defaults to latest. Logins come from Docker's
config and credential helpers. The artifact's address is printed with its digest.`,
		Example: `  tagtide push ./deploy oci://registry.example.com/shop/config:1.4.0
  tagtide push ./deploy oci://registry.example.com/shop/config:1.4.0 \
    --source "$(git remote get-url origin)" --revision "main@sha1:$(git rev-parse HEAD)"`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Annotations, err = pairs("annotation", annotations); err != nil {
				return err
			}
			remote, tag, err := t.open(g, cmd, args[1])
			if err != nil {
				return err
			}
			if strings.Contains(tag, ":") {
				return fmt.Errorf("cannot push to the digest %s; name a tag", tag)
			}
			if reproducible {
				options.Created = time.Unix(0, 0)
			}
			// A CI job's remote URL often holds its token, and annotations are public.
			options.Source = transport.Redact(options.Source)
			options.Limits, options.Progress = t.limits, t.advance
			stop := t.show(g, "pushing")
			pushed, err := artifacts.Push(cmd.Context(), remote, tag, args[0], options)
			stop()
			if err != nil {
				return failed(err)
			}
			return printTransfer(g, remote, tag, pushed)
		},
	}
	cmd.ValidArgsFunction = completeFiles
	flags := cmd.Flags()
	flags.StringVar(&options.Source, "source", "", "`URL` that the files come from")
	flags.StringVar(&options.Revision, "revision", "", "their `revision`, such as main@sha1:<commit>")
	flags.StringArrayVar(&annotations, "annotation", nil, "`K=V` to add to the manifest (repeatable)")
	flags.StringArrayVar(&options.Ignore, "ignore", nil, "gitignore `rule`, in place of the default: Git's own files, media and archives; .git is always left out (repeatable)")
	flags.BoolVar(&reproducible, "reproducible", false, "date the artifact 1970, so that equal files give an equal digest")
	t.bind(flags)
	return cmd
}

// transfer is what push and pull share.
type transfer struct {
	plainHTTP   bool
	timeout     time.Duration
	limits      artifacts.Limits
	done, total atomic.Int64
	// mirrors is bound only for a pull.
	mirrors mirrorFlag
}

func (t *transfer) bind(flags *pflag.FlagSet) {
	flags.BoolVar(&t.plainHTTP, "plain-http", false, "allow a registry without TLS")
	flags.DurationVar(&t.timeout, "timeout", 30*time.Second, "`time` after which to give up on a registry that does not answer")
	bindArchiveLimits(flags, &t.limits)
}

// open returns the repository at an oci:// address, and the tag or digest in it.
func (t *transfer) open(g *globals, cmd *cobra.Command, address string) (*registry.Remote, string, error) {
	if !strings.HasPrefix(address, "oci://") {
		return nil, "", fmt.Errorf("%q does not start with oci://; usage: %s", transport.Redact(address), cmd.UseLine())
	}
	repository, reference, err := artifacts.ParseReference(address)
	if err != nil {
		return nil, "", err
	}
	mirrors, err := t.mirrors.parse()
	if err != nil {
		return nil, "", err
	}
	logins := credentials.New(credentials.Options{
		Pool:       transport.NewPool(transport.Options{OneShot: true, Patience: t.timeout * 2 / 3, UserAgent: "tagtide/" + version()}),
		HostLogins: true,
		Mirrors:    mirrors,
		Notice:     func(notice string) { g.log.Info(notice) },
	})
	return logins.Host(t.plainHTTP).Client.Repository(repository), cmp.Or(reference, "latest"), nil
}

func (t *transfer) advance(done, total int64) {
	t.done.Store(done)
	t.total.Store(total)
}

func (t *transfer) show(g *globals, verb string) (stop func()) {
	return g.progress.Show(func() string {
		done, total := t.done.Load(), t.total.Load()
		if total == 0 {
			return "preparing"
		}
		return fmt.Sprintf("%s %s of %s (%d%%)", verb, humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total)), done*100/total)
	})
}

func printTransfer(g *globals, remote *registry.Remote, reference string, manifest registry.Descriptor) error {
	result := struct {
		Repository  string            `json:"repository"`
		Tag         string            `json:"tag,omitempty"`
		Digest      string            `json:"digest"`
		URL         string            `json:"url"`
		Annotations map[string]string `json:"annotations,omitempty"`
	}{Repository: remote.Repository().String(), Digest: manifest.Digest, Annotations: manifest.Annotations}
	result.URL = result.Repository + "@" + result.Digest
	if reference != manifest.Digest {
		result.Tag = reference
	}
	if g.wantsJSON() {
		return printJSON(result)
	}
	_, err := fmt.Println(result.URL)
	return err
}
