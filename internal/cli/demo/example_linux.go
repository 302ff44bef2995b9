package demo

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

func applyExample(ctx context.Context, c *command.Cluster, text string) error {
	documents, err := manifest.Read("the example", strings.NewReader(text))
	if err != nil {
		return err
	}
	for _, document := range documents {
		object := &document.Unstructured
		body, err := object.MarshalJSON()
		object.SetNamespace(c.Namespace)
		if err == nil {
			err = c.Patch(ctx, object, client.RawPatch(types.ApplyPatchType, body), client.ForceOwnership)
		}
		if err != nil {
			return fmt.Errorf("applying the example: %w", err)
		}
	}
	return nil
}
