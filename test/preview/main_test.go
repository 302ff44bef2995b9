//go:build linux

// Package preview tests previews on the local cluster, behind Traefik.
package preview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/previews"
	"dormouse.dev/dormouse/internal/netutil/browser"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

var cluster *kit.Cluster

func TestMain(m *testing.M) {
	needed := []programs.Program{kit.Helm, kit.Registry, kit.Postgres, kit.Busybox, kit.Chromium}
	kit.Tier{Programs: needed, HasIngress: true, SetUp: setUp}.Main(m)
}

func setUp(ctx context.Context, started *kit.Cluster) error {
	cluster = started
	_, err := cluster.CLI(ctx, "install", "--set=families.machines=false,families.devenvs=false")
	return err
}

const app = "--chart=testdata/app"

// space acts as one user. Its namespace is the test's own, and no preview's.
type space struct{ *kit.Space }

func shared(t *testing.T) space {
	t.Parallel()
	return space{kit.NewSpace(t, cluster.Access)}
}

// in returns the same user in another namespace.
func (s space) in(namespace string) space {
	other := *s.Space
	other.Name = namespace
	return space{&other}
}

// as returns a service account of the test's namespace, which has no rights yet.
func (s space) as(account string) space {
	other := *s.Space
	var err error
	other.Access, err = s.AsAccount(s.Ctx, s.Name, account)
	s.Must(err)
	return space{&other}
}

func (s space) preview(args ...string) (string, error) {
	return s.CLI(s.Ctx, append([]string{"preview"}, args...)...)
}

func (s space) tryUp(name string, args ...string) (summary previews.Summary, _ error) {
	s.T.Cleanup(func() { _, _ = s.CLI(context.WithoutCancel(s.Ctx), "preview", "down", name, "--wait=false") })
	output, err := s.preview(append([]string{"up", name, "-o=json", "--timeout=3m"}, args...)...)
	if err != nil {
		return summary, err
	}
	return summary, json.Unmarshal([]byte(output), &summary)
}

func (s space) up(name string, args ...string) previews.Summary {
	s.T.Helper()
	summary, err := s.tryUp(name, args...)
	s.Must(err)
	return summary
}

// upFails runs preview up, which must fail with every one of parts.
func (s space) upFails(parts []string, name string, args ...string) {
	s.T.Helper()
	_, err := s.tryUp(name, args...)
	s.Refused(err, parts...)
}

// visit makes one request, with no retry.
func (s space) visit(url string) string {
	s.T.Helper()
	return s.Text(kit.Fetch(s.Ctx, browser.Client(), http.MethodGet, url))
}

// greets waits until the proxy has dropped any pod of another version.
func (s space) greets(of previews.Summary, want string) {
	s.T.Helper()
	s.Eventually(func() error {
		got, err := kit.Fetch(s.Ctx, browser.Client(), http.MethodGet, of.URLs[0]+"/env?name=GREETING")
		if err == nil && got != want {
			err = fmt.Errorf("it greets with %q, want %q", got, want)
		}
		return err
	})
}

func (s space) helm(namespace string, args ...string) string {
	s.T.Helper()
	return s.Text(kit.Output(s.Command(s.Ctx, s.Path(kit.Helm), append(args, "-n", namespace)...)))
}

// awaitEnd waits until a preview and its namespace have gone.
func (s space) awaitEnd(namespace string) {
	s.T.Helper()
	s.Eventually(func() error {
		for _, object := range []client.Object{&v1alpha1.Preview{}, &corev1.Namespace{}} {
			if err := cluster.Get(s.Ctx, client.ObjectKey{Name: namespace}, object); !apierrors.IsNotFound(err) {
				return errors.Join(err, fmt.Errorf("%T %s is still there", object, namespace))
			}
		}
		return nil
	})
}

// folder writes files, given as pairs of a path and its text, and returns the folder that has them.
func (s space) folder(files ...string) string {
	root := s.T.TempDir()
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(root, pair[0])
		s.Must(os.MkdirAll(filepath.Dir(path), 0o755))
		s.Must(os.WriteFile(path, []byte(strings.ReplaceAll(pair[1], "IMAGE", kit.WorkloadImage)), 0o644))
	}
	return root
}

// note is the flag for a preview that has only a ConfigMap.
func (s space) note() string {
	return "--filename=" + s.folder("note.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}}")
}

// applyWhole applies objects that are in no namespace.
func (s space) applyWhole(manifest string) error {
	_, err := s.Kubectl(s.Ctx, manifest, "apply", "--filename=-")
	return err
}
