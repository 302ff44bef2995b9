//go:build linux

package omni

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/test/internal/kit"
)

type machine struct {
	host, domain, cluster string
	connected             bool
	labels                map[string]string
	// talos is the version on its disk, and composition what Crossplane made it from.
	talos, composition string
}

type cluster struct {
	annotations map[string]string
	template    string
}

// fakeOmni keeps machines and clusters, and plays their kubelets as far as to register Nodes.
type fakeOmni struct {
	// pause is held to keep every request waiting.
	pause sync.RWMutex

	mu               sync.Mutex
	down, keyExpired bool
	machines         map[string]*machine
	clusters         map[string]*cluster
	// history has lines such as "synced CLUSTER" and "forgot HOST", Crossplane's too.
	history []string
}

func (o *fakeOmni) with(do func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	do()
}

// boot adds a machine. The history has its name without the domain.
func (o *fakeOmni) boot(address string) string {
	id := string(uuid.NewUUID())
	host, domain, _ := strings.Cut(address, ".")
	o.with(func() {
		o.machines[id] = &machine{host: host, domain: domain, connected: true, talos: "v1.7.6"}
		o.history = append(o.history, "booted "+host)
	})
	return id
}

// lines returns those of the history that have part.
func (o *fakeOmni) lines(part string) (found []string) {
	o.with(func() {
		found = slices.DeleteFunc(slices.Clone(o.history), func(line string) bool { return !strings.Contains(line, part) })
	})
	return found
}

func (o *fakeOmni) templateOf(name string) (text string) {
	o.with(func() { text = cmp.Or(o.clusters[name], &cluster{}).template })
	return text
}

func (o *fakeOmni) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked request
	err := json.NewDecoder(r.Body).Decode(&asked)
	o.pause.RLock()
	defer o.pause.RUnlock()
	o.with(func() { err = cmp.Or(err, o.answer(r.Context(), asked, w)) })
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

func (o *fakeOmni) answer(ctx context.Context, asked request, w io.Writer) error {
	switch {
	case o.down:
		return errors.New("rpc error: code = Unavailable desc = connection refused")
	case asked.Key != omniKey || o.keyExpired:
		return errors.New("rpc error: code = Unauthenticated desc = invalid signature")
	case asked.Verb == "get":
		return o.list(asked.Type, w)
	case asked.Verb == "sync":
		return o.sync(ctx, asked.Template)
	case asked.Verb == "delete cluster":
		return o.deleteCluster(asked.ID, asked.DestroyDisconnected)
	case asked.Verb == "delete" && asked.Type == "Links.omni.sidero.dev" && o.machines[asked.ID] != nil:
		o.history = append(o.history, "forgot "+o.machines[asked.ID].host)
		delete(o.machines, asked.ID)
		return nil
	case asked.Verb == "kubeconfig" && o.clusters[asked.ID] != nil:
		return kubeconfigOf(ctx, insideOf(asked.ID), w)
	}
	return fmt.Errorf("rpc error: code = NotFound desc = resource %s %s doesn't exist", asked.Type, asked.ID)
}

// list prints a run of objects, whose keys are in lower case.
func (o *fakeOmni) list(kind string, w io.Writer) error {
	item := func(id string, labels, annotations map[string]string, spec string) {
		tags, _ := json.Marshal(labels)
		marks, _ := json.Marshal(annotations)
		fmt.Fprintf(w,
			"{\n    \"metadata\": {\"labels\": %s, \"annotations\": %s, \"id\": %q, \"namespace\": \"default\", \"phase\": "+
				"\"running\", \"type\": %q, \"version\": 1},\n    \"spec\": {%s}\n}\n",
			tags, marks, id, kind, spec)
	}
	switch kind {
	case "MachineStatuses.omni.sidero.dev":
		for id, m := range o.machines {
			labels := map[string]string{"omni.sidero.dev/talos-version": m.talos, "omni.sidero.dev/installed": ""}
			maps.Copy(labels, m.labels)
			item(
				id,
				labels,
				nil,
				fmt.Sprintf(`"cluster": %q, "connected": %t, "network": {"hostname": %q}`, m.cluster, m.connected,
					strings.TrimSuffix(m.host+"."+m.domain, ".")),
			)
		}
	case "Clusters.omni.sidero.dev":
		for name, c := range o.clusters {
			item(name, nil, c.annotations, `"features": null`)
		}
	case "ClusterStatuses.omni.sidero.dev":
		for name := range o.clusters {
			healthy, total := 0, 0
			for _, m := range o.machines {
				if m.cluster == name {
					total++
					if m.connected {
						healthy++
					}
				}
			}
			item(
				name,
				nil,
				nil,
				fmt.Sprintf(`"kubernetesapiready": true, "machines": {"healthy": %d, "total": %d}, "phase": 3, "ready": %t`,
					healthy, total, healthy == total),
			)
		}
	default:
		return fmt.Errorf("resource %q is not registered", kind)
	}
	return nil
}

// document has the fields of a template that these tests use. As with the real one, any other is an error.
type document struct {
	Kind, Name        string
	Annotations       map[string]string
	Kubernetes, Talos struct{ Version string }
	Machines          []string
	Patches           []struct{ Inline map[string]string }
}

func (o *fakeOmni) sync(ctx context.Context, text string) error {
	var head document
	var ids []string
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for decoder.KnownFields(true); ; {
		var next document
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("error loading template: %w", err)
		}
		ids = append(ids, next.Machines...)
		if next.Kind == "Cluster" {
			head = next
		} else if next.Kind == "ControlPlane" && len(next.Machines)%2 == 0 {
			return errors.New("the control plane needs an odd number of machines")
		}
	}
	if head.Kubernetes.Version == "v1.33.99" {
		return errors.New("rpc error: code = InvalidArgument desc = invalid kubernetes version 1.33.99")
	}
	for _, id := range ids {
		if m := o.machines[id]; m == nil || m.cluster != "" && m.cluster != head.Name {
			return fmt.Errorf("the machine %s is not free", id)
		}
		if m := o.machines[id]; m.cluster == "" && minorOf(m.talos) > minorOf(head.Talos.Version) {
			return fmt.Errorf("rpc error: code = InvalidArgument desc = the machine %s would need a downgrade of Talos", id)
		}
	}
	o.clusters[head.Name] = &cluster{head.Annotations, text}
	o.history = append(o.history, "synced "+head.Name)
	for _, id := range ids {
		o.machines[id].cluster = head.Name
		if err := registerNode(ctx, insideOf(head.Name), o.machines[id].host, head.Kubernetes.Version); err != nil {
			return err
		}
	}
	o.dismiss(head.Name, ids)
	return nil
}

func minorOf(text string) uint { return version.MustParse(text).Minor() }

// deleteCluster never finishes while a machine cannot be reached, unless it may make Omni forget such machines.
func (o *fakeOmni) deleteCluster(name string, destroyDisconnected bool) error {
	o.dismiss(name, nil)
	for id, m := range o.machines {
		if m.cluster != name {
			continue
		}
		if !destroyDisconnected {
			return errors.New("rpc error: code = DeadlineExceeded desc = context deadline exceeded")
		}
		o.history = append(o.history, "forgot "+m.host)
		delete(o.machines, id)
	}
	delete(o.clusters, name)
	o.history = append(o.history, "deleted "+name)
	return nil
}

// dismiss frees a cluster's other machines. One that cannot be reached cannot be wiped, and stays.
func (o *fakeOmni) dismiss(name string, keep []string) {
	for id, m := range o.machines {
		if m.cluster == name && m.connected && !slices.Contains(keep, id) {
			m.cluster = ""
			o.history = append(o.history, "wiped "+m.host)
		}
	}
}

func registerNode(ctx context.Context, inside *kit.Plane, host, kubelet string) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: host, Labels: map[string]string{corev1.LabelHostname: host}}}
	if err := inside.Create(ctx, node); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	before := node.DeepCopy()
	node.Status.NodeInfo.KubeletVersion = kubelet
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.7"}}
	return inside.Status().Patch(ctx, node, client.MergeFrom(before))
}

// kubeconfigOf writes an administrator's, with a new token each time.
func kubeconfigOf(ctx context.Context, inside *kit.Plane, w io.Writer) error {
	if err := cmp.Or(
		inside.NewNamespace(ctx, kit.System),
		kit.ApplyYAML(ctx, inside, "", `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: omni},
  roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: default, namespace: `+kit.System+`}]}`),
	); err != nil {
		return err
	}
	path, err := inside.KubeconfigOf(ctx, "default")
	if err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}
