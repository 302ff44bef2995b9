package flows

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/flow/module"
	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func flowComponentsCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "components [NAME]",
		Short: "List the components, or show one's settings and ports",
		Args:  command.Arguments(0, 1),
	}
	output := command.FormatFlag(cmd)
	from := cmd.Flags().String("module", "", "ask this FlowModule in the cluster (default: this program's own standard module)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		components := module.Describe(standard.Catalog().Components)
		if *from != "" {
			c, err := s.Connect()
			if err != nil {
				return err
			}
			var flowModule v1alpha1.FlowModule
			if err := c.Get(cmd.Context(), client.ObjectKey{Namespace: c.Namespace, Name: *from}, &flowModule); err != nil {
				return err
			}
			components = flowModule.Status.Components
		}
		if len(args) > 0 {
			components = slices.DeleteFunc(components, func(c v1alpha1.FlowComponent) bool { return c.Name != args[0] })
			if len(components) == 0 {
				return fmt.Errorf("there is no component %q; to see those there are, run: dormouse flow components", args[0])
			}
		}
		switch {
		case *output != "":
			return output.Print(s.Out, map[string][]v1alpha1.FlowComponent{"components": components})
		case len(args) > 0:
			fmt.Fprintf(s.Out, "%s\n\n", health.Plain(components[0].Description))
			return command.PrintRows(s.Out, componentRows(components[0]))
		}
		rows := [][]string{{"NAME", "INPUTS", "OUTPUTS", "DESCRIPTION"}}
		for _, component := range components {
			var inputs, outputs []string
			for _, port := range component.Ports {
				if port.Source {
					outputs = append(outputs, port.Name)
				} else {
					inputs = append(inputs, port.Name)
				}
			}
			rows = append(rows, []string{component.Name, strings.Join(inputs, ","), strings.Join(outputs, ","), component.Description})
		}
		return command.PrintRows(s.Out, rows)
	}
	return cmd
}

func componentRows(component v1alpha1.FlowComponent) [][]string {
	rows := [][]string{{"PART", "FIELD", "TYPE", "DEFAULT", "DESCRIPTION"}}
	var addFields func(part, prefix string, of *schema.Schema)
	addFields = func(part, prefix string, of *schema.Schema) {
		if of.Items != nil {
			addFields(part, strings.TrimSuffix(prefix, ".")+"[].", of.Items)
		}
		for _, name := range of.Names() {
			field := of.Properties[name]
			fallback := field.Default.Text()
			if slices.Contains(of.Required, name) {
				fallback = "(required)"
			}
			rows = append(rows, []string{
				part,
				prefix + name,
				cmp.Or(strings.Join(field.Enum, "|"), field.Type, "any"),
				fallback,
				field.Description,
			})
			addFields(part, prefix+name+".", field)
		}
	}
	add := func(part string, raw *apiextensionsv1.JSON) {
		var parsed schema.Schema
		if raw != nil && json.Unmarshal(raw.Raw, &parsed) == nil && parsed.Type == "" {
			rows = append(rows, []string{part, "(the whole message)", "any", "", ""})
		}
		addFields(part, "", &parsed)
	}
	add("settings", component.Settings)
	for _, port := range component.Ports {
		direction := "input "
		if port.Source {
			direction = "output "
		}
		add(direction+port.Name, port.Schema)
	}
	return rows
}
