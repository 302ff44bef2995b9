//go:build linux

package local

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/crypto/bcrypt"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/test/internal/kit"
)

const user, password = "builder", "not-a-secret"

// registry is a real one on the host's loopback address, which asks for a password.
type registry struct{ fromHost, fromCluster string }

// startRegistry also logs this process in, as docker login would, and tells the cluster that the registry has no TLS.
func startRegistry(s *kit.Space, cluster *kit.Cluster) registry {
	port, err := controlplane.FreePort(0)
	s.Must(err)
	r := registry{fmt.Sprint("127.0.0.1:", port), fmt.Sprint(node.HostName, ":", port)}
	folder := s.T.TempDir()
	write := func(path, format string, args ...any) {
		s.Must(os.MkdirAll(filepath.Dir(path), 0o755))
		s.Must(os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o644))
	}
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	s.Must(err)
	write(folder+"/htpasswd", "%s:%s\n", user, hash)
	write(folder+"/registry.yaml", "{version: 0.1, storage: {filesystem: {rootdirectory: %[1]s/data}}, http: {addr: %[2]q}, "+
		"auth: {htpasswd: {realm: test, path: %[1]s/htpasswd}}}", folder, r.fromHost)
	group := process.NewGroup(folder, tools.Env())
	s.T.Cleanup(group.Stop)
	group.Start("registry", tools.Path(kit.Registry), "serve", folder+"/registry.yaml")
	s.Eventually(func() error {
		conn, err := new(net.Dialer).DialContext(s.Ctx, "tcp", r.fromHost)
		if err != nil {
			return err
		}
		return conn.Close()
	})

	s.T.Setenv("DOCKER_CONFIG", folder)
	write(folder+"/config.json", `{"auths": {%q: {"auth": %q}}}`, r.fromHost, base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	write(cluster.Dir.Path("registries", r.fromCluster, "hosts.toml"), "[host.%q]\n", "http://"+r.fromCluster)
	return r
}

func (r registry) createSecret(s *kit.Space, namespace string) {
	s.Kube("-n", namespace, "create", "secret", "docker-registry", "pull",
		"--docker-server="+r.fromCluster, "--docker-username="+user, "--docker-password="+password)
}

// checkModulePull has a flow module pulled: first with no secret, and then with that of the namespace's default account.
func (r registry) checkModulePull(s *kit.Space) {
	builder := &image.Builder{Entrypoint: []string{"/greeter"}, Compress: true}
	s.Must(builder.AddProgram(s.Ctx, "/greeter", s.ExampleModule()))
	built, err := builder.Build()
	s.Must(err)
	tag, err := name.NewTag(r.fromHost + "/greeter:1")
	s.Must(err)
	s.Must(image.Push(s.Ctx, tag, built))

	spec := fmt.Sprintf("image: %q", strings.Replace(tag.String(), r.fromHost, r.fromCluster, 1))
	s.Object("FlowModule", "greeter", spec)
	s.AwaitText("flowmodule/greeter", ".status.conditions[*].message", "cannot be pulled")
	r.createSecret(s, s.Name)
	s.Kube("patch", "serviceaccount/default", "-p", `{"imagePullSecrets": [{"name": "pull"}]}`)
	s.AwaitReady("flowmodule/greeter", v1alpha1.ReasonAvailable)
	s.Kube("delete", "flowmodule/greeter")
}
