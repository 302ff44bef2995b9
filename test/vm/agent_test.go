//go:build linux

package vm

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestHooksFilterAndDownwardAPI(t *testing.T) {
	s := shared(t)
	host := s.bareHost("a")
	hook := t.TempDir() + "/hook"
	s.Must(os.WriteFile(hook, []byte("#!/bin/sh\necho \"$DORMOUSE_FLEET $DORMOUSE_ERROR\" > \"$0.said\"\n"), 0o755))
	said := func() string { text, err := os.ReadFile(hook + ".said"); return s.Text(string(text), err) }
	_, err := s.Run(
		"agent",
		"--kubeconfig="+host.AgentKubeconfig,
		"--fleet=not-its-own",
		"--address="+host.Address.String(),
		"--on-failed="+hook,
	)
	s.Refused(err, "speaks only for the Fleet "+host.Name)
	s.Contains(said(), "not-its-own creating the Fleet")

	host.StartRuntime()
	s.Must(host.StartAgent(s.Ctx, "--on-registered="+hook, "--provider-id=rack://1", "--watch-filter=mine",
		"--downward-api-label=uid=metadata.uid", "--downward-api-annotation=team=metadata.annotations['team']"))
	s.equal("the hook's note", said(), host.Name+" \n")
	s.Contains(
		s.Kube("get", "fleet", host.Name, "-o", "yaml"),
		"providerID: rack://1",
		"name: qemu",
		"address: "+host.Address.String(),
		"port: 20250",
		"heartbeat:",
	)

	s.vm(host, "vm", "power: 'Off'")
	s.AwaitField("instance/vm", ".status.fleet", host.Name)
	s.Throughout(time.Second, s.FieldIs("instance/vm", ".status.host", ""))
	s.Kube("label", "instance", "vm", v1alpha1.LabelWatchFilter+"=mine")
	s.AwaitField("instance/vm", ".status.host.instanceID", "qemu://"+s.id("vm"))
	s.Kube("annotate", "instance", "vm", "team=mobile")
	s.Eventually(func() error {
		list, err := host.Client.ListInstances(s.Ctx, &runtimev1.ListInstancesRequest{})
		s.Must(err)
		have := list.GetInstances()[0]
		if have.GetLabels()["downward-api.dormouse.dev/uid"] != s.Text(s.Field("instance/vm", ".metadata.uid")) ||
			have.GetSettings().GetAnnotations()["downward-api.dormouse.dev/team"] != "mobile" {
			return errors.New(have.String())
		}
		return nil
	})
}

func TestTheAgentChecksRightsToEachInstance(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	for _, name := range []string{"mine", "theirs"} {
		s.vm(host, name, "power: 'Off'")
		s.AwaitField("instance/"+name, ".status.host.state", "Stopped")
	}
	s.Apply(
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: one}, rules: [{apiGroups: [dormouse.dev], resources: [instances/console], resourceNames: [mine], verbs: [create]}]}`)
	s.Kube("create", "rolebinding", "one", "--role=one", "--serviceaccount="+s.Name+":default")
	token := strings.TrimSpace(s.Kube("create", "token", "default"))
	var fleet v1alpha1.Fleet
	s.Must(s.Get(s.Ctx, client.ObjectKey{Name: host.Name}, &fleet))
	agent := control.AgentOf(&fleet, &tls.Config{MinVersion: tls.VersionTLS13})
	in := "namespaces/" + s.Name + "/instances/"
	for _, c := range []struct {
		path, token string
		want        int
	}{
		{in + "mine/console", token, http.StatusSwitchingProtocols},
		{in + "mine/console", "", http.StatusUnauthorized},
		{in + "mine/console", "wrong", http.StatusUnauthorized},
		{in + "theirs/console", token, http.StatusForbidden},
		{in + "mine/log", token, http.StatusForbidden},
		{"instances/" + s.id("mine") + "/ports/22", token, http.StatusUnauthorized},
	} {
		// Only a gateway may speak for a user.
		header := http.Header{"Authorization": {"Bearer " + c.token}, control.UserHeader: {`{"name":"admin","groups":["system:masters"]}`}}
		options := &websocket.DialOptions{HTTPClient: agent.Client, HTTPHeader: header}
		conn, response, err := websocket.Dial(s.Ctx, agent.URL.JoinPath(c.path).String(), options) //nolint:bodyclose // Dial closes it.
		if response == nil || response.StatusCode != c.want {
			t.Errorf("%s: got %v, want %d", c.path, err, c.want)
		}
		if conn != nil {
			_ = conn.CloseNow()
		}
	}
}

func TestNobodyGainsAnythingByAMachine(t *testing.T) {
	s := shared(t)
	host, other := s.host("a"), s.host("b")
	s.vm(host, "here", "power: 'Off'")
	s.vm(other, "there", "power: 'Off'")
	s.AwaitField("instance/here", ".status.host.state", "Stopped")
	s.AwaitField("instance/there", ".status.host.state", "Stopped")
	s.Kube("create", "rolebinding", "author", "--clusterrole=dormouse-edit", "--user=author")
	agent := "--kubeconfig=" + host.AgentKubeconfig
	author := "--as=author"
	const patch = "patch --type=merge "
	for _, c := range [][3]string{
		{agent, patch + `instance/there --subresource=status -p {"status":{"host":{"state":"Running"}}}`, "speaks only for"},
		{agent, patch + `instance/here --subresource=status -p {"status":{"assignment":{"power":"On"}}}`, "only what it reports"},
		{agent, patch + "fleet/" + other.Name + ` --subresource=status -p {"status":{"port":1}}`, "speaks only for"},
		{agent, patch + "fleet/" + host.Name + ` --subresource=status -p {"status":{"nodeName":"elsewhere"}}`, "only what it reports"},
		{agent, patch + "fleet/" + host.Name + ` -p {"spec":{"unschedulable":true}}`, "only what it reports"},
		{agent, "get secrets", "forbidden"},
		{author, patch + `instance/here --subresource=status -p {"status":{"fleet":null}}`, "only woken, suspended"},
		{author, patch + `instance/here -p {"spec":{"imagePullSecret":{"name":"s"}}}`, "Secrets that you cannot read"},
	} {
		_, err := s.Kubectl(s.Ctx, "", append([]string{"-n", s.Name, c[0]}, strings.Fields(c[1])...)...)
		s.Refused(err, c[2])
	}
	ticket := `--- 
{apiVersion: dormouse.dev/v1alpha1, kind: Tunnel, metadata: {name: t}, spec: {target: {kind: Instance, name: here}, access: console, user: author, groups: [%s], keyDigest: "%064d"}}`
	_, err := s.Kubectl(s.Ctx, fmt.Sprintf(ticket, "'system:masters'", 0), "-n", s.Name, author, "create", "-f", "-")
	s.Refused(err, "your own groups")
	s.Text(s.Kubectl(s.Ctx, fmt.Sprintf(ticket, "", 0), "-n", s.Name, author, "create", "-f", "-"))
	s.Refused(kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML("Instance", "'a,b'", unbootable)), "metadata.name")
}
