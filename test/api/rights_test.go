//go:build linux

package api

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/test/internal/kit"
)

// userWith returns a user who has one role in the namespace: a ClusterRole's name, or rules.
func userWith(s *kit.Space, name, role string) client.Client {
	s.T.Helper()
	kind := "ClusterRole"
	if strings.HasPrefix(role, "{") {
		s.Apply(fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s}, rules: [%s]}", name, role))
		kind, role = "Role", name
	}
	s.Apply(fmt.Sprintf(
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %s}, roleRef: {kind: %s, name: %s}, subjects: "+
			"[{kind: User, name: %[1]s}]}",
		name, kind, role))
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = name
	user, err := kit.NewClient(config)
	s.Must(err)
	s.Eventually(func() error { return user.List(s.Ctx, &v1alpha1.ApplicationList{}, client.InNamespace(s.Name)) })
	return user
}

func TestAnApplicationGivesItsAuthorNothingElse(t *testing.T) {
	s := shared(t)
	author := userWith(s, "author", "dormouse-edit")
	editor := userWith(s, "editor", "edit")
	pod := func(fields, container string) string {
		return "job: {template: {spec: {" + fields + " containers: [{" + container + " name: main, image: web}]}}}"
	}
	for _, c := range []struct {
		spec, refusal string
		editorMay     bool
	}{
		{"image: web, port: 80, sleep: {}", "", true},
		{pod("serviceAccountName: default,", "securityContext: {capabilities: {add: [NET_BIND_SERVICE]}},"), "", true},
		{pod("serviceAccountName: deployer,", ""), "service account deployer", true},
		{pod("serviceAccount: deployer,", ""), "service account deployer", true},
		{"image: web, env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]", "Secrets that you cannot read", true},
		{pod("volumes: [{name: v, projected: {sources: [{secret: {name: s}}]}}],", ""), "Secrets that you cannot read", true},
		{"image: web, port: 80, service: {type: NodePort}", "open a port to the outside", true},
		{"workloadRef: {kind: StatefulSet, name: db}", "may not scale or expose db", true},
		{pod("volumes: [{name: v, hostPath: {path: /}}],", ""), "access to the host", false},
		{pod("hostNetwork: true,", ""), "access to the host", false},
		{pod("initContainers: [{name: i, image: web, securityContext: {privileged: true}}],", ""), "access to the host", false},
		{pod("", "securityContext: {capabilities: {add: [SYS_ADMIN]}},"), "access to the host", false},
		{pod("", "ports: [{containerPort: 80, hostPort: 80}],"), "access to the host", false},
		{pod("", "livenessProbe: {tcpSocket: {host: elsewhere.invalid, port: 80}},"), "access to the host", false},
		{strings.Replace(cronJob, "containers:", "hostPID: true, containers:", 1), "access to the host", false},
		{
			"deploymentConfig: {deployment: {" + strings.Replace(template, "containers:", "hostIPC: true, containers:", 1) + "}}",
			"access to the host",
			false,
		},
	} {
		apply := func(user client.Client) error {
			return kit.ApplyYAML(s.Ctx, user, s.Name, kit.AppYAML("try", c.spec), client.DryRunAll)
		}
		if err := apply(author); (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("{%s}: the author got %v, want %q", c.spec, err, c.refusal)
		}
		if err := apply(editor); (err == nil) != c.editorMay {
			t.Errorf("{%s}: the editor got %v", c.spec, err)
		}
		s.Must(apply(s.Access))
	}

	// What an administrator allowed can be suspended, but not given another image.
	allowed := pod("hostNetwork: true,", "")
	s.App("trusted", allowed)
	s.Must(kit.ApplyYAML(s.Ctx, author, s.Name, kit.AppYAML("trusted", "suspend: true, "+allowed)))
	s.Refused(
		kit.ApplyYAML(s.Ctx, author, s.Name, kit.AppYAML("trusted", strings.Replace(allowed, "image: web", "image: other", 1))),
		"access to the host",
	)
}

func TestOnlyWhoMayScaleANamespaceMayGroupIt(t *testing.T) {
	s := shared(t)
	group := kit.ObjectYAML("SleepGroup", "all", "")
	s.Refused(kit.ApplyYAML(s.Ctx, userWith(s, "author", "dormouse-edit"), s.Name, group), "verb patch on deployments and statefulsets")
	s.Must(kit.ApplyYAML(s.Ctx, userWith(s, "editor", "edit"), s.Name, group))
	s.Refused(kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML("SleepGroup", "all", "sleep: {allowFrom: [{namespace: a}]}")), "only mark")
}

func TestAWakerMayOnlyWakeAndSleep(t *testing.T) {
	s := shared(t)
	userWith(s, "waker", "dormouse-waker")
	s.App("web", "image: web, port: 80, sleep: {after: 1h}")
	s.AwaitField("wakeroute/application-web", ".status.conditions[0].status", "True")
	s.Contains(s.Text(s.Run("--as=waker", "sleep", "web")), "put to sleep by waker")
	s.Text(s.Run("--as=waker", "wake", "web", "--wait=false"))
	s.AwaitField("application/web", ".status.lastWake.by", "waker")

	for patch, refusal := range map[string]string{
		`--subresource=status -p {"status":{"address":"elsewhere:80"}}`: "only woken, suspended, sleepRequest",
		`--subresource=status -p {"status":{"state":null}}`:             "only woken, suspended, sleepRequest",
		`-p {"spec":{"image":"other"}}`:                                 "cannot patch",
	} {
		_, err := s.Kubectl(
			s.Ctx,
			"",
			append([]string{"--as=waker", "-n", s.Name, "patch", "app/web", "--type=merge"}, strings.Fields(patch)...)...,
		)
		s.Refused(err, refusal)
	}
}

func TestEveryRightInANamespaceDoesNotReachTheGateway(t *testing.T) {
	s := shared(t)
	owner := userWith(s, "owner", `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	s.Refused(kit.ApplyYAML(s.Ctx, owner, s.Name, `{apiVersion: dormouse.dev/v1alpha1, kind: WakeRoute, metadata: {name: mine},
  spec: {phase: Awake, epoch: 0, target: {kind: Application, name: a}, backend: {}, holdTimeout: 1s}}`), "only Dormouse writes WakeRoutes")
}

func TestATunnelIsForOneUserAndOneTarget(t *testing.T) {
	s := shared(t)
	guest := userWith(s, "guest", `{apiGroups: [dormouse.dev], resources: [applications, tunnels], verbs: [list, create]},
  {apiGroups: [dormouse.dev], resources: [applications/connect], resourceNames: [shop], verbs: [create]}`)
	ask := func(user, target string) error {
		return guest.Create(s.Ctx, &v1alpha1.Tunnel{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, GenerateName: "t-"},
			Spec: v1alpha1.TunnelSpec{
				Target:    v1alpha1.TargetRef{Kind: "Application", Name: target},
				User:      user,
				KeyDigest: tunnel.Digest("key"),
			},
		})
	}
	s.Must(ask("guest", "shop"))
	s.Refused(ask("guest", "db"), "you may not connect to db")
	s.Refused(ask("someone-else", "shop"), "your own user name")
}

func TestTheServersHaveNoRightsToSpare(t *testing.T) {
	s := shared(t)
	for _, attempt := range []string{
		"controller get secrets",
		"controller list secrets -n " + kit.System,
		"controller create pods --subresource=exec",
		"controller list configmaps",
		"controller delete statefulsets",
		"gateway get secrets",
		"gateway patch deployments",
		"gateway update applications.dormouse.dev",
		"gateway create wakeroutes.dormouse.dev",
	} {
		words := strings.Fields(attempt)
		answer, _ := s.Kubectl(s.Ctx, "", append([]string{
			"auth",
			"can-i",
			"-n",
			s.Name,
			"--as=system:serviceaccount:" + kit.System + ":dormouse-" + words[0],
		}, words[1:]...)...)
		if answer != "no\n" {
			t.Errorf("%s: %q", attempt, answer)
		}
	}
}

func TestTheChartPassesHelmAndTheRestrictedLevel(t *testing.T) {
	s := shared(t)
	s.Kube("label", "namespace", s.Name, "pod-security.kubernetes.io/warn=restricted")
	helm := func(args ...string) (string, error) {
		return kit.Output(s.Command(s.Ctx, s.Path(kit.Helm), append(args, "../../deploy/chart", "-n", s.Name)...))
	}
	s.Text(helm("lint", "--strict", "--set=image=x"))
	_, err := helm("template")
	s.Refused(err, "dormouse image push")
	_, err = helm("template", "--set=image=x,gateway.replica=3")
	s.Refused(err, "replica")
	rendered := s.Text(helm("template", "--set=image=x,gateway.shards=2,gateway.networkPolicies=true",
		"-s", "templates/controller.yaml", "-s", "templates/gateway.yaml", "-s", "templates/uninstall.yaml"))
	s.Contains(
		s.Text(s.Kubectl(
			s.Ctx,
			strings.ReplaceAll(rendered, "name: dormouse-uninstall", "name: "+s.Name),
			"create",
			"--dry-run=server",
			"--warnings-as-errors",
			"-f",
			"-",
		)),
		"deployment.apps/dormouse-gateway-shard1",
		"networkpolicy",
	)
	// The CRDs are small enough for a client-side apply, which copies each into an annotation.
	s.Kube("apply", "--dry-run=server", "-f", "../../deploy/chart/files/crds")
}
