package images

import (
	"context"
	"fmt"

	"github.com/tagtide/tagtide/internal/controller"
	"github.com/tagtide/tagtide/internal/engine"
	"github.com/tagtide/tagtide/internal/objects"
	"github.com/tagtide/tagtide/internal/status"
	"github.com/tagtide/tagtide/reason"
)

// blockHandler only reports. Policies and automations read Blocks for themselves.
type blockHandler struct{}

func (blockHandler) Lane(engine.View, objects.Entry) engine.Lane { return engine.Lane{Name: "blocks"} }

func (blockHandler) Forget(objects.Key) {}

func (blockHandler) Reconcile(_ context.Context, run *engine.Run) (engine.Result, error) {
	block := controller.BlockOf(run.Entry)
	if block.Err != nil {
		err := fmt.Errorf("the Block holds all that it might cover until it is mended: %w", block.Err)
		return engine.Result{}, status.Stall(string(reason.BlockUnusable), err)
	}
	return engine.Result{Message: "blocks versions of " + block.Subject}, nil
}
