package flows

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
)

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
			flow, err := getFlow(ctx, c, name)
			if err != nil {
				return err
			}
			wanted[i] = flow.Name
		}
		flows := &v1alpha1.FlowList{}
		projects := &v1alpha1.FlowProjectList{}
		modules := &v1alpha1.FlowModuleList{}
		for _, list := range []client.ObjectList{flows, projects, modules} {
			if err := c.List(ctx, list, client.InNamespace(c.Namespace)); err != nil {
				return err
			}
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
