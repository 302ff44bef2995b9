package standard

import (
	"context"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

func debug(n *component.Node, _ none) error {
	component.Input(n, "in", func(ctx context.Context, message value.Value) (value.Value, error) {
		component.InstanceOf(n).Show(ctx, message)
		return value.Value{}, nil
	})
	return nil
}

type displayed struct {
	Text string `json:"text" required:"true"`
}

func display(n *component.Node, _ none) error {
	component.Input(n, "in", func(ctx context.Context, in displayed) (value.Value, error) {
		return value.Value{}, n.UpdateMetadata(ctx, func(metadata map[string]string) error {
			metadata["text"] = in.Text
			return nil
		})
	})
	return nil
}
