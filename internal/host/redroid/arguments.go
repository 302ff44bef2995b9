package redroid

import (
	"fmt"
	"slices"
	"strings"
)

const gpuMode = "androidboot.redroid_gpu_mode="

// withNameServers adds the name servers of a resolv.conf to init's arguments, unless those name some already. The image
// would otherwise send every lookup to a public server, which does not know the cluster's names.
func withNameServers(args []string, resolvConf string) []string {
	// The second is the older spelling, which the image still accepts.
	if hasArgument(args, "androidboot.redroid_net_ndns=") || hasArgument(args, "net.eth0.dns1=") {
		return args
	}
	count := 0
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == "nameserver" {
			count++
			args = append(args, fmt.Sprintf("androidboot.redroid_net_dns%d=%s", count, words[1]))
		}
	}
	if count == 0 {
		return args
	}
	return append(args, fmt.Sprintf("androidboot.redroid_net_ndns=%d", count))
}

// withoutGPU turns the mode auto into software rendering. On a node with no graphics driver, the image's own script
// ends before it has chosen any renderer, and Android never boots.
func withoutGPU(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if arg == gpuMode+"auto" {
			args[i] = gpuMode + "guest"
		}
	}
	return args
}

func hasArgument(args []string, prefix string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, prefix) })
}
