package sources

import (
	"context"
	"fmt"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"

	"github.com/tagtide/tagtide/artifacts"
	"github.com/tagtide/tagtide/internal/catalog"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

// include is the artifact of a GitRepository that another one copies from.
type include struct {
	sourcev1.GitRepositoryInclude
	record  *catalog.Record
	version *catalog.Version
}

func includedKeys(obj *sourcev1.GitRepository) (keys []objects.Key) {
	for _, in := range obj.Spec.Include {
		name := in.GitRepositoryRef.Name
		keys = append(keys, objects.Key{Kind: objects.GitRepository, Namespace: obj.Namespace, Name: name})
	}
	return keys
}

func (s *gitSource) findIncludes(ctx context.Context) error {
	unavailable := func(how verdict, reason, format string, name string) error {
		return fail(how, reason, fmt.Errorf(format, name), sourcev1.IncludeUnavailableCondition)
	}
	s.includes = nil
	keys := includedKeys(s.obj)
	// A circle would wait for itself, and then grow with every run.
	for _, key := range keys {
		if s.reaches(key, map[objects.Key]bool{}) {
			return unavailable(status.Stall, "IncludeCycle",
				"include '%s' leads back to this GitRepository; remove one of the includes", key.Name)
		}
	}
	if !s.run.Await(keys...) {
		return engine.ErrWaiting
	}
	for i, key := range keys {
		entry, ok := s.run.Get(key)
		if !ok {
			return unavailable(status.Pending, "NotFound",
				"could not get resource for include '%s': no such GitRepository in this namespace", key.Name)
		}
		record, current, err := s.sourceRecord(ctx, entry)
		if err != nil {
			return err
		}
		if current == nil {
			return unavailable(status.Pending, "NoArtifact", "no artifact available for include '%s'", key.Name)
		}
		s.includes = append(s.includes, include{s.obj.Spec.Include[i], record, current})
	}
	return nil
}

// reaches reports whether the includes of from lead to the object that is being run.
func (s *gitSource) reaches(from objects.Key, seen map[objects.Key]bool) bool {
	if from == s.run.Key || seen[from] {
		return from == s.run.Key
	}
	seen[from] = true
	if entry, ok := s.run.Get(from); ok {
		for _, next := range includedKeys(entry.Object.(*sourcev1.GitRepository)) {
			if s.reaches(next, seen) {
				return true
			}
		}
	}
	return false
}

func (s *gitSource) copyIncludes(ctx context.Context, tree *artifacts.Tree) error {
	work := startWork(ctx, s.opts.Timeout)
	defer work.stop()
	for _, in := range s.includes {
		content, err := s.openSource(ctx, in.record.Key, in.version)
		if err != nil {
			return err
		}
		err = tree.AddArchive(work, content, artifacts.ArchiveOptions{
			From: in.GetFromPath(), To: in.GetToPath(), LeftOut: decode(in.version).LeftOut,
		})
		content.Close()
		if err != nil {
			cause := "CopyFailure"
			if why, _ := reason.Of(err); why.Code == reason.UnsafePath {
				cause = "IllegalPath"
			}
			err = fmt.Errorf("failed to copy '%s' include from '%s' to '%s': %w",
				in.GitRepositoryRef.Name, in.GetFromPath(), in.GetToPath(), err)
			return fail(status.Fail, cause, err, sourcev1.StorageOperationFailedCondition)
		}
	}
	return nil
}
