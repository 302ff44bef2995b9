package command

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// SelfWithSameCluster returns a command that runs this program with args. It pins the current kubeconfig files and
// context, because the command will be run later with a different KUBECONFIG.
func (s *Session) SelfWithSameCluster(args ...string) (*clientcmdapi.ExecConfig, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	loader := s.Flags.ToRawKubeConfigLoader()
	config, err := loader.RawConfig()
	if err != nil {
		return nil, err
	}
	// Prefer the symlink on PATH, which still works after a package manager has upgraded dormouse.
	if linked, err := exec.LookPath("dormouse"); err == nil {
		if target, _ := filepath.EvalSymlinks(linked); target == self || strings.Contains(self, "go-build") {
			self = linked
		}
	}
	files := loader.ConfigAccess().GetLoadingPrecedence()
	for i := range files {
		files[i], _ = filepath.Abs(files[i])
	}
	return &clientcmdapi.ExecConfig{
		Command: self,
		Args:    append(args, "--context="+cmp.Or(*s.Flags.Context, config.CurrentContext)),
		Env: []clientcmdapi.ExecEnvVar{
			{Name: clientcmd.RecommendedConfigPathEnvVar, Value: strings.Join(files, string(os.PathListSeparator))},
		},
	}, nil
}
