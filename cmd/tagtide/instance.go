package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tagtide/tagtide/internal/app"
	"github.com/tagtide/tagtide/internal/gitops"
	"github.com/tagtide/tagtide/internal/installation"
)

// storeLocation returns the store, and the instance that --instance names or else the default one.
func (g *globals) storeLocation() (location, instance string, err error) {
	instance = cmp.Or(g.instance, installation.DefaultInstance)
	if g.store != "" {
		return g.store, instance, nil
	}
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", "", fmt.Errorf("no default store: %w; pass --store", err)
		}
		state = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(state, "tagtide"), instance, nil
}

// placeInStore has an app on files find its instance, unless the user has named one.
func (g *globals) placeInStore(config *app.Config, o gitops.Options, objects func() *gitops.Set) error {
	options := installation.Options{
		Store: config.Store, Personal: g.store == "", Named: g.instance != "", ReadOnly: config.DryRun,
		Files: o, Objects: objects, Log: g.log,
	}
	if config.Branch.From != "" {
		options.From = config.Branch.Origin
	}
	ours, err := installation.New(options)
	if err != nil {
		return err
	}
	config.Installation = ours
	if ours.Named {
		return nil
	}
	config.StoreOptions.ChooseInstance = ours.Choose
	if ours.Personal {
		config.StoreOptions.Instance = ours.PathInstance() // it keeps the caches apart
	}
	return nil
}

// findInstance returns the store and instance of a command that takes paths but reads no objects.
func (g *globals) findInstance(ctx context.Context, paths []string) (location, instance string, err error) {
	location, instance, err = g.storeLocation()
	if err != nil || g.instance != "" || len(paths) == 0 {
		return location, instance, err
	}
	ours, err := installation.New(installation.Options{
		Store: location, Personal: g.store == "", ReadOnly: true, Files: gitops.Options{Paths: paths},
	})
	if err != nil {
		return "", "", err
	}
	instance, err = ours.Find(ctx)
	return location, instance, err
}
