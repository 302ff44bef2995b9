package flows

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/flow/module"
	"dormouse.dev/dormouse/internal/flow/schema"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Command returns "dormouse flow" and its subcommands.
func Command(s *command.Session) *cobra.Command {
	cmd := command.Group("flow", "Run flows, and look into their runs")
	cmd.AddCommand(
		flowRunCommand(s),
		flowSendCommand(s),
		flowRunsCommand(s),
		flowTraceCommand(s),
		flowRetryCommand(s),
		flowComponentsCommand(s),
		flowExportCommand(s),
	)
	return cmd
}

// onFlow sets up cmd to look up the Flow that its first argument names, and call run with the remaining arguments.
func onFlow(
	s *command.Session,
	cmd *cobra.Command,
	run func(ctx context.Context, c *command.Cluster, flow *v1alpha1.Flow, rest []string) error,
) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		flow, err := flow(cmd.Context(), c, args[0])
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, flow, args[1:])
	}
	return cmd
}

func flow(ctx context.Context, c *command.Cluster, name string) (*v1alpha1.Flow, error) {
	flow := &v1alpha1.Flow{}
	err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: strings.TrimPrefix(name, "flow/")}, flow)
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no flow %s in namespace %s; to see those there are, run: kubectl get flows", name, c.Namespace)
	}
	return flow, err
}

func flowSendCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "send FLOW",
		Short:   "Start a run in the cluster",
		Args:    command.Arguments(1, 1),
		Example: `  dormouse flow send nightly --data '{"branch": "main"}'`,
	}
	var choice signalChoice
	choice.addFlags(cmd)
	output := command.FormatFlag(cmd)
	waits := cmd.Flags().Bool("wait", true, "wait until the run has ended or, in a durable flow, is stored")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	return onFlow(s, cmd, func(ctx context.Context, c *command.Cluster, flow *v1alpha1.Flow, _ []string) error {
		node, port, message, err := choice.resolve(flow)
		if err != nil {
			return err
		} else if node == "" {
			return noSignalNode(flow)
		}
		signal, err := c.Signal(ctx, flow, node, port, message)
		if err != nil {
			return err
		}
		result := "flowsignal/" + signal.Name + " created"
		if *waits {
			err := s.Await(ctx, *timeout, func(ctx context.Context) (string, error) { return signalPending(ctx, c, signal) })
			if err != nil {
				return err
			}
			result = "run " + signal.Status.RunID + map[bool]string{false: " succeeded", true: " is stored"}[flow.Spec.Durable]
		}
		if *output != "" {
			return output.Print(s.Out, command.Printable(signal))
		}
		fmt.Fprintln(s.Out, result)
		return nil
	})
}

func signalPending(ctx context.Context, c *command.Cluster, signal *v1alpha1.FlowSignal) (string, error) {
	if err := c.Get(ctx, client.ObjectKeyFromObject(signal), signal); err != nil {
		return "", err
	}
	switch ready := meta.FindStatusCondition(signal.Status.Conditions, v1alpha1.ConditionReady); {
	case ready == nil:
		flow, err := flow(ctx, c, signal.Spec.Flow)
		return "waiting for the flow: " +
			cmp.Or(
				meta.FindStatusCondition(flow.Status.Conditions, v1alpha1.ConditionReady),
				&metav1.Condition{Message: command.NotSeen},
			).Message, err
	case !signal.Finished():
		return ready.Message, nil
	case ready.Status != metav1.ConditionTrue:
		return "", fmt.Errorf("run %s failed: %s", signal.Status.RunID, health.Plain(ready.Message))
	}
	return "", nil
}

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
			var announced v1alpha1.FlowModule
			c, err := s.Connect()
			if err == nil {
				err = c.Get(cmd.Context(), client.ObjectKey{Namespace: c.Namespace, Name: *from}, &announced)
			}
			components = announced.Status.Components
			if err != nil {
				return err
			}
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
			sides := map[bool][]string{}
			for _, port := range component.Ports {
				sides[port.Source] = append(sides[port.Source], port.Name)
			}
			rows = append(rows, []string{
				component.Name,
				strings.Join(sides[false], ","),
				strings.Join(sides[true], ","),
				component.Description,
			})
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
		add(map[bool]string{false: "input ", true: "output "}[port.Source]+port.Name, port.Schema)
	}
	return rows
}

func flowExportCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "export [FLOW...]", Short: "Print flows as manifests for another namespace or cluster",
		Long: "Print flows as manifests for another namespace or cluster, with their projects and modules.\n\n" +
			"With no FLOW it prints all. Secrets stay references.",
	}
	project := cmd.Flags().String("project", "", "only this project's flows")
	cmd.RunE = func(cmd *cobra.Command, wanted []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		ctx := cmd.Context()
		for i, name := range wanted {
			flow, err := flow(ctx, c, name)
			if err != nil {
				return err
			}
			wanted[i] = flow.Name
		}
		flows := &v1alpha1.FlowList{}
		projects := &v1alpha1.FlowProjectList{}
		modules := &v1alpha1.FlowModuleList{}
		err = errors.Join(c.List(ctx, flows, c.Scope(false)), c.List(ctx, projects, c.Scope(false)), c.List(ctx, modules, c.Scope(false)))
		if err != nil {
			return err
		}
		chosen := slices.DeleteFunc(flows.Items, func(flow v1alpha1.Flow) bool {
			return len(wanted) > 0 && !slices.Contains(wanted, flow.Name) || *project != "" && flow.Spec.Project != *project
		})
		if len(chosen) == 0 {
			return fmt.Errorf("there are no such flows in namespace %s; to see those there are, run: kubectl get flows", c.Namespace)
		}
		return printPortable(s, exportable(chosen, projects.Items, modules.Items))
	}
	return cmd
}

// exportable returns flows together with the FlowProjects and FlowModules that they refer to, all without status.
func exportable(flows []v1alpha1.Flow, projects []v1alpha1.FlowProject, modules []v1alpha1.FlowModule) (objects []v1alpha1.Object) {
	for _, project := range projects {
		if slices.ContainsFunc(flows, func(flow v1alpha1.Flow) bool { return flow.Spec.Project == project.Name }) {
			objects = append(objects, &v1alpha1.FlowProject{ObjectMeta: portableMeta(project.ObjectMeta), Spec: project.Spec})
		}
	}
	for _, own := range modules {
		if own.Name != v1alpha1.StandardModule && slices.ContainsFunc(flows, func(flow v1alpha1.Flow) bool {
			return slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool { return node.Module == own.Name })
		}) {
			objects = append(objects, &v1alpha1.FlowModule{ObjectMeta: portableMeta(own.ObjectMeta), Spec: own.Spec})
		}
	}
	for _, flow := range flows {
		objects = append(objects, &v1alpha1.Flow{ObjectMeta: portableMeta(flow.ObjectMeta), Spec: flow.Spec})
	}
	return objects
}

func portableMeta(stored metav1.ObjectMeta) metav1.ObjectMeta {
	delete(stored.Annotations, "kubectl.kubernetes.io/last-applied-configuration")
	return metav1.ObjectMeta{Name: stored.Name, Labels: stored.Labels, Annotations: stored.Annotations}
}

func printPortable(s *command.Session, objects []v1alpha1.Object) error {
	texts := make([]string, len(objects))
	for i, object := range objects {
		text, err := yaml.Marshal(command.Printable(object))
		if err != nil {
			return err
		}
		texts[i] = string(text)
	}
	_, err := fmt.Fprint(s.Out, strings.Join(texts, "---\n"))
	return err
}
