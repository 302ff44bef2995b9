//go:build linux

package node

import (
	"bytes"
	"embed"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"

	"golang.org/x/sys/unix"

	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

//go:embed config
var configTemplates embed.FS

// configValues fills the templates in config.
type configValues struct {
	DNSAddress string
	// PodRanges are the node's own, and ClusterCIDR covers those of all nodes.
	PodRanges   []string
	ClusterCIDR string
	DualStack   bool

	EnforcesPolicies bool
	LimitedSwap      bool

	Offline                                bool
	HostName, HostAddress, ResolverAddress string

	PauseImage, Snapshotter                              string
	RunDir, BinDir, ContainerdDir, RegistriesDir, Socket string

	Authority, Kubeconfig, Context string
	Kubelet                        controlplane.Files
	UID, GID                       int
}

// writeConfig writes each server's configuration into runDir.
func (n Node) writeConfig(authority controlplane.Authority, kubelet controlplane.Files) error {
	var allPods []string
	for _, family := range n.families() {
		allPods = append(allPods, family.allPods.String())
	}
	values := configValues{
		DNSAddress:       Address,
		PodRanges:        n.podRanges(),
		ClusterCIDR:      strings.Join(allPods, ","),
		DualStack:        n.Shape.DualStack,
		EnforcesPolicies: n.Shape.EnforcesPolicies(),
		LimitedSwap:      n.Shape.LimitedSwap,
		Offline:          n.Shape.Offline,
		HostName:         HostName,
		HostAddress:      hostAddress,
		ResolverAddress:  resolverAddress,
		PauseImage:       pauseImage,
		Snapshotter:      snapshotter(n.Dir),
		RunDir:           runDir,
		BinDir:           binDir,
		ContainerdDir:    containerdDir,
		RegistriesDir:    n.Dir.Path("registries"),
		Socket:           filepath.Join(socketDir, socketName),
		Authority:        authority.Cert,
		Kubeconfig:       systemKubeconfig,
		Context:          controlplane.ContextName,
		Kubelet:          kubelet,
	}
	values.UID, values.GID = state.User()
	templates, err := template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(configTemplates, "config/*")
	if err != nil {
		return err
	}
	for _, file := range templates.Templates() {
		var content bytes.Buffer
		if err := file.Execute(&content, values); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(runDir, file.Name()), content.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// snapshotter returns the snapshotter for containerd. It is "native" if the state folder is on overlayfs, because the
// kernel refuses to stack another overlay on that.
func snapshotter(dir state.Dir) string {
	var filesystem unix.Statfs_t
	if unix.Statfs(string(dir), &filesystem) == nil && filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC {
		return "native"
	}
	return "overlayfs"
}

// linkPrograms gathers in binDir the programs that the servers call by name.
func (n Node) linkPrograms(set *programs.Set) error {
	links := map[string]programs.Program{}
	for _, program := range Programs(n.Shape) {
		links[program.Name] = program
	}
	for _, name := range []string{"iptables", "ip6tables"} {
		links[name] = programs.Xtables
		links[name+"-save"] = programs.Xtables
		links[name+"-restore"] = programs.Xtables
	}
	if err := os.MkdirAll(binDir, 0o755); err != nil {
		return err
	}
	for name, program := range links {
		if err := os.Symlink(set.Path(program), filepath.Join(binDir, name)); err != nil {
			return err
		}
	}
	return nil
}
