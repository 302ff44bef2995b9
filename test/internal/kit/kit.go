//go:build linux

// Package kit starts the real things that tests and benchmarks run against.
package kit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/gofrs/flock"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// Programs that only tests and benchmarks need.
var (
	Promtool = programs.Program{Name: "promtool", Debian: "prometheus"}
	Helm     = programs.Program{Name: "helm", Versions: []string{"v4."}, VersionArgs: []string{"version"}, Conda: "kubernetes-helm=4.2.0"}
	Helm3    = programs.Program{Name: "helm", Versions: []string{"v3."}, VersionArgs: []string{"version"}, Conda: "kubernetes-helm=3.19.0"}
	Registry = programs.Program{Name: "docker-registry", Debian: "docker-registry"}
	Chromium = programs.Program{Name: "chromium", Dirs: []string{"usr/lib/chromium"}, Debian: "chromium fonts-inter fonts-dejavu-core"}
	NATS     = programs.Program{Name: "nats-server", Debian: "nats-server"}
	Curl     = programs.Program{Name: "curl", Debian: "curl"}
	HAProxy  = programs.Program{Name: "haproxy", Debian: "haproxy"}
	Wrk      = programs.Program{Name: "wrk", Debian: "wrk"}
	Busybox  = programs.Program{Name: "busybox", Debian: "busybox-static"}
	Postgres = programs.Program{Name: "postgres", Dirs: []string{"usr/lib/postgresql/*/bin"}, Conda: "postgresql", Debian: "postgresql"}
)

// KubernetesVariable names the environment variable that chooses another minor version for a control plane, such as 1.31.
const KubernetesVariable = "DORMOUSE_TEST_KUBERNETES"

// Tools is what has been built and installed.
type Tools struct {
	*programs.Set
	// These are built from this checkout.
	Dormouse, Workload, StandIn string
}

// machine is held until this process ends, so that only one cluster runs at a time.
var machine *flock.Flock

// Prepare waits for other runs to end, builds the programs of this checkout, and installs the rest.
// In a sandbox it only finds them, so call it before entering one too.
func Prepare(ctx context.Context, wanted ...programs.Program) (*Tools, error) {
	log.SetLogger(logr.Discard())
	cache, err := programs.CacheDir()
	if err != nil {
		return nil, err
	}
	built := filepath.Join(cache, "built")
	if !sandbox.Inside() {
		if err := os.MkdirAll(built, 0o755); err != nil {
			return nil, err
		}
		machine = flock.New(filepath.Join(built, "lock"))
		if err := machine.Lock(); err != nil {
			return nil, err
		}
		_, err := Output(exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", built,
			"dormouse.dev/dormouse/cmd/dormouse",
			"dormouse.dev/dormouse/test/workload",
			"dormouse.dev/dormouse/test/standin",
			"dormouse.dev/dormouse/examples/module"))
		if err != nil {
			return nil, err
		}
	}
	controlPlane := programs.OfKubernetes(cmp.Or(os.Getenv(KubernetesVariable), programs.KubernetesMinor), programs.ControlPlane...)
	set, err := programs.Ensure(ctx, os.Stderr, append(wanted, controlPlane...)...)
	return &Tools{
		Set:      set,
		Dormouse: filepath.Join(built, "dormouse"),
		Workload: filepath.Join(built, "workload"),
		StandIn:  filepath.Join(built, "standin"),
	}, err
}

// Output runs cmd and returns its standard output. An error carries its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w\n%s", filepath.Base(cmd.Path), cmd.Args[1:], err, &stderr)
	}
	return string(stdout), err
}

// Eventually calls check until it passes, and returns its last error if it does not in time.
func Eventually(ctx context.Context, timeout time.Duration, check func() error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Access is a way into a cluster, with every right.
type Access struct {
	client.WithWatch
	*Tools
	Config     *rest.Config
	Kubeconfig string
}

func newAccess(tools *Tools, kubeconfig string) (*Access, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	api, err := NewClient(config)
	return &Access{WithWatch: api, Tools: tools, Config: config, Kubeconfig: kubeconfig}, err
}

// NewClient returns a client that knows our kinds and all of Kubernetes'.
func NewClient(config *rest.Config) (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}

// Command prepares a run of a program that reads KUBECONFIG.
func (a *Access) Command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(a.Env(), "KUBECONFIG="+a.Kubeconfig, "KUBECACHEDIR="+filepath.Join(filepath.Dir(a.Kubeconfig), "kube-cache"))
	return cmd
}

// CLI runs dormouse.
func (a *Access) CLI(ctx context.Context, args ...string) (string, error) {
	return Output(a.Command(ctx, a.Dormouse, args...))
}

// Kubectl runs kubectl with input.
func (a *Access) Kubectl(ctx context.Context, input string, args ...string) (string, error) {
	cmd := a.Command(ctx, a.Path(programs.Kubectl), args...)
	cmd.Stdin = strings.NewReader(input)
	return Output(cmd)
}

// ApplyYAML applies each object of a manifest on the server, with unknown fields refused.
func ApplyYAML(ctx context.Context, api client.Client, namespace, text string, options ...client.PatchOption) error {
	documents, err := manifest.Read("manifest", strings.NewReader(text))
	if err != nil {
		return err
	}
	for _, document := range documents {
		object := &document.Unstructured
		object.SetNamespace(cmp.Or(object.GetNamespace(), namespace))
		body, err := object.MarshalJSON()
		if err != nil {
			return err
		}
		err = api.Patch(
			ctx,
			object,
			client.RawPatch(types.ApplyPatchType, body),
			append(options, client.FieldOwner("test"), client.ForceOwnership)...,
		)
		if err != nil {
			return err
		}
	}
	return nil
}

// AppYAML returns an Application whose spec is the body of a YAML flow mapping.
func AppYAML(name, spec string) string { return ObjectYAML("Application", name, spec) }

// ObjectYAML is AppYAML for any of our kinds.
func ObjectYAML(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: dormouse.dev/v1alpha1\nkind: %s\nmetadata: {name: %q}\nspec: {%s}\n",
		kind, name, strings.Join(strings.Fields(spec), " "))
}

// NewNamespace creates a namespace in which pods can be created at once.
func (a *Access) NewNamespace(ctx context.Context, name string) error {
	if err := a.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return client.IgnoreAlreadyExists(a.Create(ctx, &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "default"},
	}))
}

// AwaitApp waits until check passes for the latest generation of an Application.
func (a *Access) AwaitApp(
	ctx context.Context,
	key client.ObjectKey,
	timeout time.Duration,
	check func(*v1alpha1.Application) bool,
) (*v1alpha1.Application, error) {
	var app *v1alpha1.Application
	err := Eventually(ctx, timeout, func() error {
		app = &v1alpha1.Application{}
		if err := a.Get(ctx, key, app); err != nil {
			return err
		}
		if app.Status.ObservedGeneration != app.Generation || !check(app) {
			status, _ := yaml.Marshal(app.Status)
			return fmt.Errorf("application %s at generation %d is not as expected:\n%s", key, app.Generation, status)
		}
		return nil
	})
	return app, err
}

// InState is a check for AwaitApp.
func InState(state v1alpha1.State) func(*v1alpha1.Application) bool {
	return func(app *v1alpha1.Application) bool { return app.Status.State == state }
}
