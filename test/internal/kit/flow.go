//go:build linux

package kit

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// ExampleModule returns the path of the program in examples/module.
func (t *Tools) ExampleModule() string { return filepath.Join(filepath.Dir(t.Dormouse), "module") }

// FlowProcess is a replica of a flow module, or a store, under the account that the controller made for it.
type FlowProcess struct {
	*process.Server
	Address netip.Addr
	plane   *Plane
	command []string
	ready   func(context.Context) error
}

// StartModule starts a replica. command is the program with its first arguments, and defaults to the standard module's.
func (p *Plane) StartModule(ctx context.Context, namespace, module string, command ...string) (*FlowProcess, error) {
	if len(command) == 0 {
		command = []string{p.Dormouse, "module"}
	}
	replica := &FlowProcess{Address: sandbox.NextAddress(), plane: p}
	replica.ready = func(ctx context.Context) error {
		_, err := Fetch(ctx, http.DefaultClient, http.MethodGet, "http://"+replica.At(names.HealthPort)+"/readyz")
		return err
	}
	return replica, replica.startAs(
		ctx,
		namespace,
		module,
		append(slices.Clone(command), "--name="+module, "--advertise="+replica.At(names.GRPCPort)),
	)
}

// StartFlowStore starts the store of a namespace, on a folder of its own.
func (p *Plane) StartFlowStore(ctx context.Context, namespace string) (*FlowProcess, error) {
	store := &FlowProcess{Address: sandbox.NextAddress(), plane: p}
	store.ready = func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", store.At(names.StorePort))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	return store, store.startAs(
		ctx,
		namespace,
		v1alpha1.StandardModule,
		[]string{p.Dormouse, "flow-store", "--dir=" + p.Dir.Path("store-"+namespace)},
	)
}

func (f *FlowProcess) startAs(ctx context.Context, namespace, module string, command []string) error {
	key := client.ObjectKey{Namespace: namespace, Name: names.Module(module)}
	if err := Eventually(ctx, Timeout, func() error { return f.plane.Get(ctx, key, &rbacv1.RoleBinding{}) }); err != nil {
		return err
	}
	kubeconfig, err := f.plane.kubeconfigIn(ctx, namespace, key.Name)
	if err != nil {
		return err
	}
	f.command = append(slices.Clone(command), "--kubeconfig="+kubeconfig, "--namespace="+namespace, "--address="+f.Address.String())
	return f.Start(ctx)
}

// Start runs it, again if it has been stopped, and waits until it is ready.
func (f *FlowProcess) Start(ctx context.Context) error {
	f.Server = f.plane.Group.Start("flow-"+f.Address.String(), f.command[0], f.command[1:]...)
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return f.plane.Group.Await(ctx, "a flow process", f.ready)
}

// Kill ends it with no warning.
func (f *FlowProcess) Kill() {
	_ = syscall.Kill(f.PID(), syscall.SIGKILL)
	f.Stop()
}

// Log returns the path of what it has printed.
func (f *FlowProcess) Log() string { return f.plane.Dir.Path("flow-" + f.Address.String() + ".log") }

// At returns one of its ports as HOST:PORT.
func (f *FlowProcess) At(port int) string {
	return netip.AddrPortFrom(f.Address, uint16(port)).String()
}

// URL waits until it serves a FlowNode, and returns where.
func (f *FlowProcess) URL(ctx context.Context, node client.ObjectKey) (url string, err error) {
	err = Eventually(ctx, Timeout, func() error {
		var found v1alpha1.FlowNode
		if err := f.plane.Get(ctx, node, &found); err != nil {
			return err
		}
		url = "http://" + f.At(int(found.Status.ListenPort))
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", f.At(int(found.Status.ListenPort)))
		if err != nil {
			return fmt.Errorf("%w; the node has %v", err, found.Status.Conditions)
		}
		return conn.Close()
	})
	return url, err
}

// StandForPod has one of the pods of its module's Deployment, which nothing runs, say that it is ready at this address.
func (f *FlowProcess) StandForPod(ctx context.Context, namespace, module string) error {
	return Eventually(ctx, Timeout, func() error {
		var list corev1.PodList
		err := f.plane.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels{v1alpha1.LabelFlowModule: module})
		if err != nil {
			return err
		}
		at := slices.IndexFunc(list.Items, func(pod corev1.Pod) bool { return pod.Status.PodIP == "" })
		if at < 0 {
			return fmt.Errorf("the module %s has no pod to spare", module)
		}
		return f.plane.MarkRunning(ctx, &list.Items[at], f.Address)
	})
}
