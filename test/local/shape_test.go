//go:build linux

package local

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/test/internal/kit"
)

// This cluster may connect out, and connects only to a server of the test's own.
func TestAClusterConnectsOutHibernatesItsMachinesAndGrows(t *testing.T) {
	kit.Slow(t, "it starts a cluster twice, with a machine")
	var calls atomic.Int32
	outside := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/machine" {
			calls.Add(1)
		}
		fmt.Fprint(response, "from outside")
	}))
	defer outside.Close()
	_, port, _ := net.SplitHostPort(outside.Listener.Addr().String())

	before := hostState(t)
	cluster, err := kit.StartClusterOf(t.Context(), tools, state.Shape{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cluster.Stop() })
	s := &kit.Space{Access: cluster.Access, T: t, Ctx: t.Context(), Name: "default"}
	// By default a machine may not reach private addresses, and the host's is one.
	s.Text(s.CLI(s.Ctx, "install", "--set=families.devenvs=false,machines.runtimeArgs={--deny=169.254.0.0/16}"))
	call := func(url string) (answer string) {
		from, err := cluster.NewClient(s.Ctx, s.Name, nil)
		s.Must(err)
		s.Eventually(func() (err error) { answer, err = from.Get(s.Ctx, url); return err })
		return answer
	}
	s.App("db", "image: IMAGE, port: 8080, sleep: {after: 1h}, storage: {mountPath: /data, size: 1Gi}")
	call("db:8080/write?file=/data/note&text=kept")
	s.Contains(call("db:8080/call?url=http://"+net.JoinHostPort(node.HostName, port)), "200 from outside")

	// The guest calls out for as long as it is not rebooted, because the script runs only at its first boot.
	script := "#!/bin/sh\n(while sleep 1; do timeout 2 wget -q -O /dev/null http://10.89.1.2:" + port + "/machine; done) &\n"
	s.Kube("create", "secret", "generic", "script", "--from-literal=user-data="+script)
	s.Apply(`{apiVersion: dormouse.dev/v1alpha1, kind: InstanceType, metadata: {name: tiny}, capabilities: {cpu: 1, memory: 256Mi}}`)
	s.Object("Network", "out", "outbound: true")
	s.Object("Subnet", "out", "networkRef: {name: out}, cidrs: [10.0.0.0/24]")
	s.Object("Instance", "box", `instanceTypeRef: {name: tiny}, image: "host:tiny", rootDiskSize: 1Gi, userDataRef: {name: script},
	  networkInterfaces: [{name: out, subnetRef: {name: out}}]`)
	awaitCall := func() {
		t.Helper()
		calls.Store(0)
		s.Eventually(func() error {
			if calls.Load() == 0 {
				return fmt.Errorf("the machine has not called; its status is: %s", s.Kube("get", "instance/box"))
			}
			return nil
		})
	}
	awaitCall()

	volume := s.Text(s.Field("persistentvolumeclaim/db", ".spec.volumeName"))
	s.Text(s.Run("sleep", "db"))
	s.Contains(s.Text(s.CLI(s.Ctx, "down", "--dir", string(cluster.Dir))), "stopped")
	wantHostAsBefore(t, before)

	cluster.Shape = state.Shape{Nodes: 2, NetworkPolicies: new(false)}
	s.Must(cluster.Up(s.Ctx, tools))
	awaitCall()
	s.AwaitField("instance/box", ".status.state", string(v1alpha1.StateRunning))
	s.Contains(s.Kube("get", "pv", volume, "-o", "jsonpath={..matchExpressions[0].values}"), `["`+node.Name+`"]`)
	s.Contains(call("db:8080/read?file=/data/note"), "kept")
	// The new node has the images that were loaded before it came, and reaches out through the first.
	from, err := cluster.NewClientOn(s.Ctx, cluster.Node(2).Name(), s.Name, nil)
	s.Must(err)
	s.Contains(s.Text(from.Get(s.Ctx, net.JoinHostPort("10.89.1.2", port))), "from outside")

	_, err = s.CLI(s.Ctx, "up", "--dir", string(cluster.Dir), "--nodes=3")
	s.Refused(err, "run dormouse down first")
	s.Text(s.CLI(s.Ctx, "down", "--dir", string(cluster.Dir), "--hibernate=false"))
	_, err = s.CLI(s.Ctx, "up", "--dir", string(cluster.Dir), "--nodes=1")
	s.Refused(err, "may hold volumes")
	wantHostAsBefore(t, before)
}
