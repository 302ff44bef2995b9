//go:build linux

package devenvimage

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"dormouse.dev/dormouse/internal/host/worker"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

// portMapDir has the plugin for host ports, and the iptables that it runs. That is kept off the worker's PATH, where
// kube-proxy would find it and spend each start looking for old rules.
const portMapDir = "/opt/portmap"

var networkPlugins = []programs.Program{programs.CNIPointToPoint, programs.CNIHostLocal, programs.CNILoopback}

// portMap comes in the same package as the other plugins.
var portMap = func() programs.Program {
	plugin := programs.CNIPointToPoint
	plugin.Name = "portmap"
	return plugin
}()

func addNetworkPlugins(ctx context.Context, root *image.Builder, set *programs.Set) error {
	for _, plugin := range networkPlugins {
		if err := root.AddProgram(ctx, worker.PluginDir+"/"+plugin.Name, set.Path(plugin)); err != nil {
			return err
		}
	}
	if err := root.AddProgram(ctx, portMapDir+"/portmap", set.Path(portMap)); err != nil {
		return err
	}
	launcher := fmt.Sprintf("#!/bin/sh\nPATH=%s XTABLES_LIBDIR=%[1]s/xtables exec %[1]s/portmap\n", portMapDir)
	root.AddBytes(worker.PluginDir+"/portmap", []byte(launcher))
	return addIPTables(ctx, root, set.Path(programs.Xtables))
}

// addIPTables adds the program at path as iptables, with the extensions that it loads for each kind of rule.
func addIPTables(ctx context.Context, root *image.Builder, path string) error {
	installed := strings.TrimSuffix(filepath.Dir(filepath.Dir(path)), "/usr")
	var extensions []string
	for _, folder := range []string{"/usr/lib/*/xtables", "/usr/lib*/xtables"} {
		if len(extensions) == 0 {
			extensions, _ = filepath.Glob(filepath.Join(installed, folder, "*.so"))
		}
	}
	if len(extensions) == 0 {
		return fmt.Errorf("the extensions of %s are not in a folder xtables below %s/usr", path, installed)
	}
	for _, extension := range extensions {
		if err := root.AddFile(portMapDir+"/xtables/"+filepath.Base(extension), extension); err != nil {
			return err
		}
	}
	return root.AddProgram(ctx, portMapDir+"/iptables", path)
}
