//go:build linux

package worker

import (
	"bytes"
	"context"
	"embed"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"text/template"

	"dormouse.dev/dormouse/internal/host/link"
)

const (
	// networkDir is where add-ons put the configuration of their networks. containerd uses the file that sorts first,
	// so podNetwork gives way to any of theirs.
	networkDir = "/etc/cni/net.d"
	podNetwork = networkDir + "/99-pods.conflist"
	// resolvConf is written by the DHCP client, at each lease.
	resolvConf = "/etc/resolv.conf"
)

//go:embed config
var configFiles embed.FS

// configValues are what the files in config can refer to.
type configValues struct {
	Dir, PluginDir, NetworkDir      string
	PauseImage, Server, Certificate string
	LocalAddress                    string
	PodRange, NodeRange             string
	OwnPods                         netip.Prefix
	MTU                             int
	HasNameServers                  bool
}

// configure sets up the network, writes the servers' configuration files, and loads the nftables rules.
func (n *node) configure(ctx context.Context) (err error) {
	n.address, n.mtu, err = setUpNetwork(ctx)
	if err != nil {
		return fmt.Errorf("setting up the network: %w", err)
	}
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return err
	}
	if err := os.MkdirAll(networkDir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(runDir+"/ca.crt", n.ClusterAuthority, 0o644); err != nil {
		return err
	}
	if err := n.writeConfig("pods.conflist", podNetwork); err != nil {
		return err
	}
	for _, name := range []string{"containerd.toml", "kube-proxy.yaml", "kubeconfig", "kubelet.yaml", "rules.nft"} {
		if err := n.writeConfig(name, filepath.Join(runDir, name)); err != nil {
			return err
		}
	}
	return run(ctx, "nft", "-f", runDir+"/rules.nft")
}

// writeConfig fills in the named file of config, and writes it to path.
func (n *node) writeConfig(name, path string) error {
	file, err := template.ParseFS(configFiles, "config/"+name)
	if err != nil {
		return err
	}
	var content bytes.Buffer
	err = file.Execute(&content, configValues{
		Dir:            runDir,
		PluginDir:      PluginDir,
		NetworkDir:     networkDir,
		PauseImage:     PauseImage,
		Server:         "https://" + apiAddress,
		Certificate:    certificate,
		LocalAddress:   link.LocalAddress,
		PodRange:       link.PodRange,
		NodeRange:      link.NodeRange,
		OwnPods:        podsOf(n.address.As4()[3]),
		MTU:            n.mtu,
		HasNameServers: nameServers() != "",
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o644)
}

// nameServers returns the worker's resolv.conf, which is empty until a lease has named any.
func nameServers() string {
	content, _ := os.ReadFile(resolvConf)
	return string(content)
}
