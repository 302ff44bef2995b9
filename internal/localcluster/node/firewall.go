//go:build linux

package node

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// allowedByPolicy is the mark with which kube-router notes that a NetworkPolicy allows a packet.
const allowedByPolicy = "0x10000"

// startFirewall adds the node's own iptables rules, and enforces NetworkPolicies if the cluster does.
func (n Node) startFirewall(ctx context.Context, group *process.Group, set *programs.Set) error {
	iptables := func(args ...string) error {
		cmd := exec.CommandContext(ctx, filepath.Join(binDir, "iptables"), args...)
		cmd.Env = set.Env()
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("iptables %s: %w: %s", strings.Join(args, " "), err, output)
		}
		return nil
	}
	if n.IsFirst() && !n.Shape.Offline {
		if err := iptables("-t", "nat", "-A", "POSTROUTING", "-o", UplinkInterface, "-j", "MASQUERADE"); err != nil {
			return err
		}
	}
	if !n.Shape.EnforcesPolicies() {
		return nil
	}

	// A team's egress policies allow DNS by naming the pods in kube-system. Here DNS is no pod, so it is always allowed.
	for _, protocol := range []string{"udp", "tcp"} {
		err := iptables("-t", "mangle", "-A", "PREROUTING", "-d", Address, "-p", protocol, "--dport", "53",
			"-j", "MARK", "--or-mark", allowedByPolicy)
		if err != nil {
			return err
		}
	}
	flags := []string{
		"--kubeconfig=" + systemKubeconfig,
		"--hostname-override=" + n.Name(),
		"--run-firewall=true",
		"--run-router=false",
		"--run-service-proxy=false",
		"--enable-cni=false",
		"--service-cluster-ip-range=" + controlplane.ServiceRange,
	}
	if n.Shape.DualStack {
		flags = append(flags, "--enable-ipv6=true", "--service-cluster-ip-range="+controlplane.ServiceRange6)
	}
	group.Start(programs.KubeRouter.Name, set.Path(programs.KubeRouter), flags...)
	return group.Await(ctx, "kube-router", func(context.Context) error { return iptables("-S", "KUBE-ROUTER-FORWARD") })
}
