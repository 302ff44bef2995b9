package servers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/host/agent"
	"dormouse.dev/dormouse/internal/host/qemu"
	"dormouse.dev/dormouse/internal/netutil/egress"
)

const (
	runtimeSocket = "/run/dormouse-runtime/runtime.sock"
	hookTimeout   = time.Minute
)

// privateRanges returns the IPv4 ranges that guests may not reach by default. They cover the cluster, the company's
// network and the cloud's metadata service.
func privateRanges() []string {
	ranges := []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"}
	for _, prefix := range egress.Forbidden {
		if prefix.Addr().Is4() {
			ranges = append(ranges, prefix.String())
		}
	}
	return ranges
}

func hostCommands(s *command.Session) []*cobra.Command {
	return []*cobra.Command{agentCommand(s), runtimeCommand()}
}

func agentCommand(s *command.Session) *cobra.Command {
	var options agent.Options
	var onRegistered, onFailed string
	cmd := serverCommand(s, "agent", "Keep one host's virtual machines as they are assigned",
		func(ctx context.Context, c *command.Cluster, _ string) error {
			if options.Fleet == "" {
				return errors.New("--fleet must name this host")
			}
			if options.Address == "" {
				address, err := utilnet.ChooseHostInterface()
				if err != nil {
					return fmt.Errorf("%w; pass --address", err)
				}
				options.Address = address.String()
			} else if _, err := netip.ParseAddr(options.Address); err != nil {
				return fmt.Errorf("--address must be an IP address of this host: %w", err)
			}
			options.OnRegistered = func(ctx context.Context) error { return runHook(ctx, s, onRegistered, "DORMOUSE_FLEET="+options.Fleet) }
			options.OnFailed = func(ctx context.Context, cause error) {
				if err := runHook(ctx, s, onFailed, "DORMOUSE_FLEET="+options.Fleet, "DORMOUSE_ERROR="+cause.Error()); err != nil {
					slog.Error("a hook failed", "error", err)
				}
			}
			return agent.Run(ctx, c.Config, options)
		})
	flags := cmd.Flags()
	flags.StringVar(&options.Fleet, "fleet", "", "the name of this host's Fleet")
	flags.StringVar(&options.ProviderID, "provider-id", "", "what this host's provider calls it")
	flags.StringToStringVar(&options.Labels, "labels", nil, "labels of the Fleet, as KEY=VALUE")
	flags.BoolVar(&options.OnNode, "on-node", false, "this host is the cluster's node of the same name, and shares its memory with pods")
	flags.StringVar(&options.Address, "address", "",
		"where the cluster and the other hosts reach this one (default: that of its default route)")
	flags.IntVar(&options.Port, "port", 20250, "the port of its server")
	flags.StringVar(&options.Socket, "socket", runtimeSocket, "the runtime's socket")
	flags.StringVar(&options.WatchFilter, "watch-filter", "",
		"run only the Instances that have this value for the label dormouse.dev/watch-filter")
	flags.StringToStringVar(&options.DownwardLabels, "downward-api-label", nil,
		"give the runtime a field of each Instance as a label, as NAME=metadata.labels['KEY']")
	flags.StringToStringVar(&options.DownwardAnnotations, "downward-api-annotation", nil,
		"the same as an annotation, which follows changes")
	flags.DurationVar(&options.KeepOrphans, "keep-orphans", 7*24*time.Hour,
		"how long a machine whose Instance has vanished is kept hibernated, in case that is restored")
	flags.StringVar(&onRegistered, "on-registered", "", "a program to run once the Fleet has been created")
	flags.StringVar(&onFailed, "on-failed", "", "a program to run if it could not be, with the cause in DORMOUSE_ERROR")
	return cmd
}

func runHook(ctx context.Context, s *command.Session, program string, env ...string) error {
	if program == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	hook := exec.CommandContext(ctx, program)
	hook.Env = append(os.Environ(), env...)
	hook.Stdout = s.Err
	hook.Stderr = s.Err
	hook.WaitDelay = time.Second
	if err := hook.Run(); err != nil {
		return fmt.Errorf("the hook %s: %w", program, err)
	}
	return nil
}

func runtimeCommand() *cobra.Command {
	var options qemu.Options
	var memory, storage resource.QuantityValue
	var denied []string
	cmd := &cobra.Command{
		Use:         "runtime",
		Short:       "Run one host's virtual machines with QEMU; they outlive this process",
		Args:        command.Arguments(0, 0),
		Annotations: map[string]string{ServerAnnotation: "true"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, text := range denied {
				prefix, err := netip.ParsePrefix(text)
				if err != nil || !prefix.Addr().Is4() {
					return fmt.Errorf("--deny: %q is no IPv4 range, such as 10.0.0.0/8", text)
				}
				options.Denied = append(options.Denied, prefix)
			}
			if accelerator := options.Accelerator; accelerator != "auto" && accelerator != "kvm" && accelerator != "tcg" {
				return errors.New("--accelerator must be auto, kvm or tcg")
			}
			options.MemoryBytes = memory.Value()
			options.StorageBytes = storage.Value()
			return qemu.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Socket, "socket", runtimeSocket, "where to serve the agent")
	flags.StringVar(&options.Dir, "dir", qemu.DefaultDir,
		"where disks and saved memory are kept; its folder images has those called host:NAME")
	flags.StringVar(&options.QEMU, "qemu", "qemu-system-x86_64", "QEMU, 7.2 or later")
	flags.StringVar(&options.Accelerator, "accelerator", "auto", "kvm, tcg for emulation, or auto for the first that works")
	flags.StringVar(&options.CgroupRoot, "cgroup-root", "/sys/fs/cgroup",
		"the host's cgroups, in which guests get their own; when empty they stay in the runtime's")
	flags.Int64Var(&options.CPUs, "cpus", 0, "virtual CPUs for all guests (default: four for each real one)")
	flags.Var(&memory, "memory", "memory for all guests; 0 is all but a tenth, or all but 1Gi if that is less")
	flags.Var(&storage, "storage", "the sum of all disks and snapshots; 0 is --dir's file system, less room for images and saved memory")
	flags.IntVar(&options.VXLANPort, "vxlan-port", 4790, "the UDP port that carries Networks between hosts, the same on all")
	flags.StringSliceVar(&denied, "deny", privateRanges(), "ranges that no guest reaches through an outbound Network")
	return cmd
}

// linuxCommands returns the servers that run on hosts and nodes, and inside devices and Devenvs.
func linuxCommands(s *command.Session) []*cobra.Command {
	return append(hostCommands(s), nodeAgentCommand(s), inDeviceCommand(s), inDevenvCommand())
}
