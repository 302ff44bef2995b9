//go:build linux

package nodes

import (
	"context"
	"fmt"
	"io"
	"testing"

	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

var iptables = programs.Xtables

func TestConnectFallsBackWhereTheControlPlaneCannotReachPods(t *testing.T) {
	s := alone(t)
	s.start(s.clientOn(first, nil), "web", serverOn(third, "")+", sleep: {after: 1h}")
	s.sleep("web")
	s.Kube("create", "rolebinding", "ada", "--clusterrole=dormouse-edit", "--user=ada")
	firewall := func(change string) {
		cmd := s.Set.Command(context.WithoutCancel(s.Ctx), iptables,
			"iptables", "-t", "mangle", change, "OUTPUT", "-p", "tcp", "--dport", fmt.Sprint(tunnel.Port), "-j", "DROP")
		s.Must(cluster.OnFirstNode(func() error { _, err := kit.Output(cmd); return err }))
	}
	firewall("-I")
	defer firewall("-D")
	s.Contains(s.Text(s.Run("doctor", "cluster")), "works for you by a port-forward")

	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = "ada"
	api, err := kit.NewClient(config)
	s.Must(err)
	var route v1alpha1.WakeRoute
	s.Must(api.Get(s.Ctx, s.Key("application-web"), &route))
	dialer, err := tunnel.NewDialer(s.Ctx, config, api, tunnel.DestinationOf(&route))
	s.Must(err)
	conn, err := dialer.Dial(s.Ctx, 8080)
	s.Must(err)
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	answer, err := io.ReadAll(conn)
	s.Contains(s.Text(string(answer), err), "200 OK", "web-")
	s.AwaitField("application/web", ".status.lastWake.by", "ada")

	// That right reaches no other pod of Dormouse's.
	controller := s.system("get", "pods", "-l", "app.kubernetes.io/component=controller", "-o", "jsonpath={.items[0].metadata.name}")
	_, err = s.Kubectl(s.Ctx, "", "--as=ada", "create", "-f", "-", "--raw",
		"/api/v1/namespaces/"+kit.System+"/pods/"+controller+"/portforward?ports=9090")
	s.Refused(err, "only to the gateway's pods")
}
