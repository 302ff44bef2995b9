// Command module is a flow module with one component. flow.yaml uses it.
package main

import (
	"context"
	"errors"
	"strings"

	"dormouse.dev/dormouse/sdk"
)

type settings struct {
	Greeting string `json:"greeting" default:"Hello"`
}

type person struct {
	Name string `json:"name" required:"true"`
}

type greeting struct {
	Text string `json:"text"`
}

func greet(node *sdk.Node, s settings) error {
	out := sdk.Output[greeting](node, "out")
	sdk.Input(node, "in", func(ctx context.Context, who person) (sdk.Value, error) {
		if strings.TrimSpace(who.Name) == "" {
			return sdk.Value{}, sdk.Coded("NoName", errors.New("the name is blank"))
		}
		return out.Emit(ctx, greeting{s.Greeting + ", " + who.Name + "!"})
	})
	return nil
}

func main() { sdk.Main("1.0.0", sdk.Define("greet", "Greets someone.", greet)) }
