package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/ingress"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

func imageLoadCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "load ARCHIVE...",
		Short: "Load image archives, such as those of docker save, into the local cluster",
		Args:  command.Arguments(1, -1),
	}
	return WithDir(cmd, func(ctx context.Context, dir state.Dir, paths []string) error {
		if selected := selectedLocalCluster(s); selected != "" && !cmd.Flags().Changed("dir") {
			dir = selected
		}
		if !localcluster.HasNode(dir) {
			return fmt.Errorf("no local cluster with a node runs in %s; start one with: dormouse up", dir)
		}
		for _, path := range paths {
			archive := io.NopCloser(s.In)
			if path != "-" {
				var err error
				archive, err = os.Open(path)
				if err != nil {
					return err
				}
			}
			names, err := node.LoadArchive(ctx, dir, archive)
			_ = archive.Close()
			if err != nil {
				return fmt.Errorf("%s: %w; give an archive from docker save, or an OCI layout in a tar", path, err)
			}
			if len(names) == 0 {
				return fmt.Errorf("%s holds no image with a name; save it by its name, not by its id", path)
			}
			for _, loaded := range names {
				fmt.Fprintln(s.Out, loaded)
			}
		}
		return nil
	})
}

// selectedLocalCluster returns the state folder of the cluster that kubectl's flags select, or "" if that is not a
// local cluster.
func selectedLocalCluster(s *command.Session) state.Dir {
	config, err := s.Flags.ToRawKubeConfigLoader().RawConfig()
	if err != nil || *s.Flags.APIServer != "" {
		return ""
	}
	current := config.Contexts[cmp.Or(*s.Flags.Context, config.CurrentContext)]
	if current == nil || config.Clusters[current.Cluster] == nil {
		return ""
	}
	file, err := filepath.Abs(config.Clusters[current.Cluster].LocationOfOrigin)
	if dir := state.Dir(filepath.Dir(file)); err == nil && dir.Exists() {
		return dir
	}
	return ""
}

// loadImagesIfLocal loads Dormouse's image, the demo's image and the images of the wanted families into the local cluster,
// and returns the chart values that refer to them and that fit its ingress. It returns nil for any other cluster.
func loadImagesIfLocal(ctx context.Context, s *command.Session, families familyChoice) (install.Values, error) {
	dir := selectedLocalCluster(s)
	if dir == "" {
		return nil, nil
	}
	if !localcluster.HasNode(dir) {
		return nil, errors.New(
			"this local cluster has no node, so no pod would run; " +
				"start it without --control-plane-only, or pass --image any --wait=false to install only the API")
	}
	self, err := image.Self(ctx, image.Source{})
	if err != nil {
		return nil, err
	}
	hello, err := image.Hello(self)
	if err != nil {
		return nil, err
	}
	tag, err := image.Name(image.LocalRepository, self)
	if err != nil {
		return nil, err
	}
	if err := node.LoadImages(ctx, dir, image.Named{
		tag: self,
		name.MustParseReference(image.HelloReference).(name.Tag): hello,
	}); err != nil {
		return nil, err
	}
	values := install.Values{"image": tag.String()}
	if !families.hasSetting("nodeAgent", "enabled") {
		values["nodeAgent"] = install.Values{"enabled": true}
	}
	if localcluster.HasSwap(dir) && !families.hasSetting("doze", "enabled") {
		values["doze"] = install.Values{"enabled": true}
	}
	if !families.hasSetting("families", "previews") {
		values["families"] = install.Values{"previews": true}
	}
	if err := addSharing(values, dir); err != nil {
		return nil, err
	}
	machines := families.wants("machines") && runtime.GOARCH == "amd64"
	if machines {
		withQEMU, err := loadMachineImages(ctx, s, dir, self)
		switch {
		case err == nil:
			values = install.Over(values, install.Values{"families": install.Values{"machines": true}})
			values["machines"] = install.Values{"image": withQEMU}
		case errors.Is(err, programs.ErrNotInApt) && !families.insistsOn("machines"):
			fmt.Fprintf(s.Err, "going on without virtual machines, whose images can be built only on Debian: %v\n", err)
			machines = false
		default:
			return nil, fmt.Errorf("%w; to go without virtual machines, pass --set families.machines=false", err)
		}
	}
	if !families.wants("devenvs") {
		return values, nil
	}
	devenvs, err := loadDevenvImages(ctx, s, dir, machines)
	if err != nil {
		return nil, fmt.Errorf("%w; to go without Devenvs, pass --set families.devenvs=false", err)
	}
	return install.Over(values, devenvs), nil
}

// addSharing adds the values that give each shared member of an Environment a host name, if the cluster runs Traefik.
func addSharing(values install.Values, dir state.Dir) error {
	settings, err := dir.Open()
	if err != nil || settings.IngressPort == 0 {
		return err
	}
	values["environments"] = install.Values{"share": install.Values{
		"domain": "localhost",
		"port":   settings.IngressPort,
		"tls":    false,
		// Traefik listens only on this machine's loopback address.
		"access":  "restricted",
		"from":    install.List(install.Values{"namespace": ingress.Namespace}),
		"ingress": install.Values{"className": ingress.Class},
	}}
	return nil
}
