//go:build linux

package controlplane

import (
	"errors"
	"io/fs"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/pki"
)

// ContextName names the cluster, user and context of every kubeconfig.
const ContextName = "dormouse-local"

// Files are the paths of a stored pki.Pair.
type Files struct{ Cert, Key string }

// Authority is a certificate authority. It is kept in the state folder, whereas the certificates that it signs are
// issued again at each start.
type Authority struct {
	Files
	dir  state.Dir
	pair pki.Pair
}

// ClusterAuthority returns the authority that the API server trusts.
func ClusterAuthority(dir state.Dir) (Authority, error) { return openAuthority(dir, "cluster-ca") }

func openAuthority(dir state.Dir, name string) (Authority, error) {
	authority := Authority{dir: dir, Files: filesOf(dir, name)}
	var err error
	authority.pair.Cert, err = os.ReadFile(authority.Cert)
	if err == nil {
		authority.pair.Key, err = os.ReadFile(authority.Key)
		return authority, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return authority, err
	}
	if err := os.MkdirAll(dir.Path("pki"), 0o700); err != nil {
		return authority, err
	}
	authority.pair, err = pki.NewAuthority(pki.Subject{Name: "dormouse-local-" + name})
	if err != nil {
		return authority, err
	}
	return authority, authority.write(authority.pair)
}

func filesOf(dir state.Dir, name string) Files {
	return Files{Cert: dir.Path("pki", name+".crt"), Key: dir.Path("pki", name+".key")}
}

// write stores pair. It writes the certificate last, because openAuthority takes its presence to mean that the pair is
// complete.
func (f Files) write(pair pki.Pair) error {
	if err := os.WriteFile(f.Key, pair.Key, 0o600); err != nil {
		return err
	}
	return os.WriteFile(f.Cert, pair.Cert, 0o644)
}

// Issue stores a new pair under name.
func (a Authority) Issue(name string, subject pki.Subject) (Files, error) {
	pair, err := pki.Issue(a.pair, subject)
	if err != nil {
		return Files{}, err
	}
	files := filesOf(a.dir, name)
	return files, files.write(pair)
}

// WriteKubeconfig writes a kubeconfig for subject that needs no other file.
func (a Authority) WriteKubeconfig(path, server string, subject pki.Subject) error {
	pair, err := pki.Issue(a.pair, subject)
	if err != nil {
		return err
	}
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{ContextName: {Server: server, CertificateAuthorityData: a.pair.Cert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{ContextName: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
		Contexts:       map[string]*clientcmdapi.Context{ContextName: {Cluster: ContextName, AuthInfo: ContextName}},
		CurrentContext: ContextName,
	})
	if err != nil {
		return err
	}
	return state.WriteForUser(path, content, 0o600)
}

// Admin returns a certificate subject in the system:masters group.
func Admin(name string) pki.Subject {
	return pki.Subject{Name: name, Groups: []string{"system:masters"}}
}
