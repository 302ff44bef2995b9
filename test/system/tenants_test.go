//go:build linux

package system

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/crds"
	"dormouse.dev/dormouse/test/internal/kit"
)

// user returns someone who has one ClusterRole in the namespace, and is named after both.
func (s space) user(role string) (name string, api client.Client) {
	s.T.Helper()
	name = role + "@" + s.Name
	s.Kube("create", "rolebinding", role, "--clusterrole="+role, "--user="+name)
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = name
	api, err := kit.NewClient(config)
	s.Must(err)
	s.Eventually(func() error { return api.List(s.Ctx, &v1alpha1.ApplicationList{}, client.InNamespace(s.Name)) })
	return name, api
}

// may takes a request as kubectl auth can-i does.
func (s space) may(user, request string) bool {
	answer, _ := s.Kubectl(s.Ctx, "", append([]string{"auth", "can-i", "-n", s.Name, "--as=" + user}, strings.Fields(request)...)...)
	return answer == "yes\n"
}

func TestEachRoleAddsToTheOneBefore(t *testing.T) {
	s := shared(t)
	ladder := []struct{ role, gains string }{
		{"view", "list flows.dormouse.dev, get devenvs, watch environments, list disks"},
		{
			"edit",
			"create instances, delete flows.dormouse.dev, patch devenvs --subresource=status, create instances --subresource=console, " +
				"create tunnels",
		},
		{"admin", "list tunnels, delete tunnels, delete wakeroutes"},
		{
			"",
			"create fleets, create instancetypes, update wakeroutes, create flownodes, list portclaims, use-host applications, " +
				"list applications -n " +
				kit.System,
		},
	}
	for rung, held := range ladder[:3] {
		// Kubernetes' own role has ours by aggregation.
		for _, role := range []string{held.role, "dormouse-" + held.role} {
			user, _ := s.user(role)
			for level, rights := range ladder {
				for request := range strings.SplitSeq(rights.gains, ", ") {
					if s.may(user, request) != (level <= rung) {
						t.Errorf("%s, %s: got %t", role, request, level > rung)
					}
				}
			}
		}
	}
}

// So every reference is to the object's own namespace, or to something that only an administrator can write.
func TestNoKindCanReferToAnotherNamespace(t *testing.T) {
	all, err := crds.All()
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for _, crd := range all {
		spec := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"]
		crds.Walk(crd.Spec.Names.Kind, &spec, func(path string, schema *crds.Schema) {
			_, names := schema.Properties["namespace"]
			// The first lets others in, the second is inside the author's own cluster, and only Dormouse writes the third.
			harmless := strings.HasSuffix(path, ".allowFrom[]") ||
				strings.HasPrefix(path, "Devenv.integrations.") ||
				path == "PortClaim.route"
			// An administrator writes a class, and a preview's seeds must be its class's. test/preview checks that.
			harmless = harmless || strings.HasPrefix(path, "PreviewClass.") || path == "Preview.seeds[]"
			checked++
			if names && !harmless {
				t.Errorf("%s has a namespace", path)
			}
		})
	}
	if checked < 10*len(all) {
		t.Errorf("only %d fields were seen", checked)
	}
}

func TestAnEditorOfOneNamespaceGetsNothingOfAnother(t *testing.T) {
	s := shared(t)
	other := alone(t, "other")
	other.Apply(join(lan, object("Disk", "data", "resources: {storage: 1Mi}"), object("Instance", "box", guest+attached),
		object("Flow", "theirs", signals), "{apiVersion: v1, kind: Secret, metadata: {name: theirs}, stringData: {user-data: private}}"))
	other.in("box", "echo private > /root/note; echo private > /dev/vdc; sync")
	name, editor := s.user("edit")
	try := func(manifest string) error { return kit.ApplyYAML(s.Ctx, editor, s.Name, manifest) }

	for command := range strings.SplitSeq(
		"vm console box, logs vm/box, connect vm/box --stdio 22, disk export data -, flow runs theirs, sleep vm/box",
		", ") {
		_, err := other.Run(append([]string{"--as=" + name}, strings.Fields(command)...)...)
		s.Refused(err, "forbidden")
	}
	for manifest, refusal := range map[string]string{
		object("Application", "a", "job: {template: {spec: {hostPID: true, containers: [{name: a, image: a}]}}}"): "access to the host",
		object(
			"RedroidInstance",
			"a",
			phone,
		): "an administrator must first allow them",
		object("RedroidTask", "a", onData+"volumes: [{name: v, hostPath: {path: /}}]"):                             "no access to the host",
		object("Instance", "a", guest+"instanceTypeRef: {name: tiny}, userDataRef: {name: "+other.Name+"/theirs}"): "userDataRef",
		object("Devenv", "a", "provider: omni, cloudProvider: gcp, k8sVersion: v1.34.3"):                           "use-omni",
		object("Flow", "a", signals+", serviceAccountName: '"+kit.System+":dormouse-controller'"):                  "serviceAccountName",
		object("Environment", "a", "template: t, serviceAccountName: '"+kit.System+":dormouse-controller'"):        "serviceAccountName",
		object("Fleet", "a", ""): "forbidden",
	} {
		if err := try(manifest); !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("%sgot %v, want %q", manifest, err, refusal)
		}
	}

	s.Must(try(object(
		"Instance",
		"thief",
		"instanceTypeRef: {name: tiny}, image: 'host:../disks/"+other.Text(other.Field("disk/data", ".status.id"))+"'",
	)))
	s.AwaitReady("instance/thief", v1alpha1.ReasonImageUnavailable)

	// A member is made in the Environment's namespace, as an account of that.
	s.Must(try(join(
		object(
			"EnvironmentTemplate",
			"reach",
			"members: [{name: a, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: "+other.Name+"}}}]",
		),
		object("Environment", "reach", "template: reach"),
	)))
	s.AwaitReady("environment/reach", v1alpha1.ReasonInvalidTemplate, "namespace")

	// Copies of the other's objects, mementos and all, get neither its data nor its network.
	for _, original := range other.objects() {
		if slices.Contains([]string{"Network", "Subnet", "Disk", "Instance"}, original.GetKind()) {
			copied := asBackedUp(original)
			copied.SetNamespace(s.Name)
			s.Must(editor.Create(s.Ctx, copied))
		}
	}
	s.AwaitReady("instance/box", v1alpha1.ReasonRunning)
	seen := s.in("box", "cat /root/note; head -c 8 /dev/vdc; ip -4 -o address show eth0")
	if strings.Contains(seen, "private") || !strings.Contains(seen, "10.0.0.2/24") {
		t.Errorf("the copy sees %q", seen)
	}
	for _, field := range []string{"network/lan .status.vni", "network/lan .status.id", "disk/data .status.id", "instance/box .status.id"} {
		reference, path, _ := strings.Cut(field, " ")
		if s.Text(s.Field(reference, path)) == other.Text(other.Field(reference, path)) {
			t.Errorf("both have the same %s", field)
		}
	}
	s.Contains(other.in("box", "cat /root/note"), "private")
}

func TestModulesAndTheStoreMeetTheRestrictedLevel(t *testing.T) {
	s := shared(t)
	s.Kube("label", "namespace", s.Name, "pod-security.kubernetes.io/enforce=restricted")
	s.Apply(join(
		object("Flow", "hook", "durable: true, nodes: [{name: web, component: http_server}]"),
		object("FlowModule", "own", "image: own"),
	))
	s.Eventually(func() error {
		made := s.Kube("get", "pods", "-o", "name")
		for _, name := range []string{"standard", "own", "flowstore"} {
			if !strings.Contains(made, name) {
				return fmt.Errorf("%s has no pod among %s", name, made)
			}
		}
		return nil
	})
}
