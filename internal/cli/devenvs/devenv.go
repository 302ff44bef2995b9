package devenvs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
)

// Command returns "dormouse devenv" and its subcommands.
func Command(s *command.Session) *cobra.Command {
	cmd := command.Group("devenv", "Make, use and remove Kubernetes clusters of your own")
	cmd.AddCommand(
		devenvCreateCommand(s),
		kubeconfigCommand(s),
		devenvShellCommand(s),
		devenvScaleCommand(s),
		devenvDeleteCommand(s),
		credentialCommand(s),
	)
	return cmd
}

func devenvCreateCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Make a hosted cluster that sleeps",
		Example: "  dormouse devenv create mine --workers 1",
	}
	var spec v1alpha1.DevenvSpec
	cmd.Flags().StringVar(&spec.K8sVersion, "version", "", "the version of Kubernetes, such as v1.34")
	cmd.Flags().Int32Var(&spec.WorkerReplicas, "workers", 0, "the number of workers")
	cmd.Flags().Int32Var(&spec.GPUReplicas, "gpus", 0, "the number of workers in the GPU pool")
	cmd.Flags().StringVar((*string)(&spec.WorkerMachineType), "machine-type", "", "the workers' InstanceType")
	cmd.Flags().StringVar((*string)(&spec.TTL), "ttl", "", "delete it after this long, such as 2h or 3d (default: never)")
	after := cmd.Flags().String("after", "30m", "how long it may go unused before it sleeps, or never")
	timeout := command.WaitFlags(cmd)
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		if *after != "never" {
			spec.Sleep = &v1alpha1.SleepSpec{After: v1alpha1.Duration(*after)}
		}
		env := &v1alpha1.Devenv{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: args[0]}, Spec: spec}
		if err := c.Create(ctx, env); err != nil {
			return err
		}
		if err := s.AwaitReady(ctx, c, env, timeout()); err != nil {
			return err
		}
		fmt.Fprintf(s.Err, "to use it, run: dormouse devenv shell -n %s %s\n", env.Namespace, env.Name)
		return nil
	})
}

func devenvScaleCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "scale NAME",
		Short:   "Change the number of workers; those that go are drained first",
		Example: "  dormouse devenv scale mine --workers 2",
	}
	counts := map[string]*int32{
		"workers": cmd.Flags().Int32("workers", 0, "the number of workers"),
		"gpus":    cmd.Flags().Int32("gpus", 0, "the number in the GPU pool"),
	}
	timeout := command.WaitFlags(cmd)
	return command.WithKind(s, cmd, 1, 1, func(ctx context.Context, c *command.Cluster, env *v1alpha1.Devenv, _ []string) error {
		spec := map[string]int32{}
		for flag, field := range map[string]string{"workers": "workerReplicas", "gpus": "gpuReplicas"} {
			if cmd.Flags().Changed(flag) {
				spec[field] = *counts[flag]
			}
		}
		if len(spec) == 0 {
			return errors.New("pass --workers, --gpus or both")
		}
		patch, err := json.Marshal(map[string]map[string]int32{"spec": spec})
		if err != nil {
			return err
		}
		if err := c.Patch(ctx, env, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return err
		}
		return s.AwaitReady(ctx, c, env, timeout())
	})
}

func devenvDeleteCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Remove a cluster, with its machines and its data"}
	timeout := command.WaitFlags(cmd)
	return command.WithKind(s, cmd, 1, 1, func(ctx context.Context, c *command.Cluster, env *v1alpha1.Devenv, _ []string) error {
		if err := c.Delete(ctx, env); err != nil {
			return err
		}
		return s.AwaitGone(ctx, c, env, timeout(), power.Summary)
	})
}
