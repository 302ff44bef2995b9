//go:build linux

package api

import (
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestWhatWasHandedOverIsGivenBackAsItWas(t *testing.T) {
	for name, cascade := range map[string]string{"in the background": "background", "in the foreground": "foreground"} {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			const service = "{apiVersion: v1, kind: Service, metadata: {name: theirs, labels: {team: a}}, spec: {selector: {app: " +
				"theirs}, ports: [{name: web, port: 80}]}}"
			apply := func(manifest string) {
				s.Text(s.Kubectl(s.Ctx, manifest, "-n", s.Name, "apply", "--server-side", "--field-manager=helm", "-f", "-"))
			}
			apply(workloadYAML("Deployment", "replicas: 2,", "") + "\n---\n" + service)
			s.Kube("annotate", "service/theirs", "deployment/theirs", "dormouse.dev/owner=Application/theirs")
			const whole = ".metadata.uid} {.metadata.labels} {.metadata.ownerReferences} {.spec"
			serviceWas := s.Text(s.Field("service/theirs", whole))
			deploymentWas := s.Text(s.Field("deployment/theirs", whole))

			s.App("theirs", "image: web:2, port: 80, sleep: {after: 1h}")
			s.AwaitText("endpointslice/theirs-gateway-ipv4", ".endpoints", gateways[0].Address.String())
			s.Must(s.FieldIs("endpointslice/theirs-gateway-ipv4", ".ports[0].name", "web")())
			s.Text(s.Run("sleep", "theirs"))
			s.Must(s.FieldIs("service/theirs", ".spec.selector", "")())

			s.Kube("delete", "app", "theirs", "--cascade="+cascade)
			s.AwaitField("service/theirs", whole, serviceWas)
			s.AwaitField("deployment/theirs", whole, deploymentWas)
			// Its first manager can change it again, with no conflict.
			s.Eventually(func() error {
				_, err := s.Kubectl(
					s.Ctx,
					workloadYAML("Deployment", "replicas: 3,", ""),
					"-n",
					s.Name,
					"apply",
					"--server-side",
					"--field-manager=helm",
					"-f",
					"-",
				)
				return err
			})
		})
	}
}

func TestAnEditGivesBackAServiceThatItDrops(t *testing.T) {
	s := shared(t)
	s.Apply(
		"{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {dormouse.dev/owner: Application/web}}, spec: {selector: " +
			"{app: a}, ports: [{port: 80}]}}")
	s.App("web", "image: web, port: 80")
	s.AwaitField("service/web", ".spec.selector", `{"dormouse.dev/application":"web"}`)
	s.App("web", "image: web")
	s.AwaitField("service/web", ".spec.selector", `{"app":"a"}`)
}

func TestAServiceThatCouldNotWorkIsNotTaken(t *testing.T) {
	s := shared(t)
	for name, c := range map[string]struct{ spec, says string }{
		"headless": {"clusterIP: None, ports: [{port: 80}]", "headless"},
		"ports":    {"ports: [{name: a, port: 80}, {name: b, port: 9090}]", "port 9090/TCP would lead nowhere"},
		"outside":  {"type: NodePort, ports: [{port: 80}]", "would lose its outside address"},
	} {
		s.Apply("{apiVersion: v1, kind: Service, metadata: {name: " + name +
			", annotations: {dormouse.dev/owner: Application/" + name + "}}, spec: {selector: {app: a}, " + c.spec + "}}")
		version := s.Text(s.Field("service/"+name, ".metadata.resourceVersion"))
		s.App(name, sleeper)
		s.Contains(s.AwaitReason(name, v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), c.says)
		s.Must(s.FieldIs("service/"+name, ".metadata.resourceVersion", version)())
	}
}

func TestAdditionsToWhatWeOwnArePutBack(t *testing.T) {
	s := withMaker(shared(t))
	s.Kube("create", "rolebinding", "maker-admin", "--clusterrole=admin", "--serviceaccount="+s.Name+":maker")
	s.App("web", "image: web, port: 80, args: [a]")
	s.Apply(shopYAML("",
		"{name: rb, object: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {apiGroup: "+
			"rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: User, name: ada}]}}",
		"{name: key, object: {apiVersion: v1, kind: Secret, stringData: {a: right}}}"))
	s.Object("Environment", "pr", ofShop)
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	s.AwaitField("service/web", ".spec.ports[0].port", "80")

	s.Kube("patch", "service/web", "-p", `{"spec":{"selector":{"extra":"x"}}}`)
	s.Kube("patch", "deployment/web", "--type=json", "-p", `[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"b"}]`)
	s.Kube("patch", "rolebinding/pr-rb", "--type=json", "-p", `[{"op":"add","path":"/subjects/-","value":{"kind":"User","name":"bob"}}]`)
	s.Kube("patch", "secret/pr-key", "-p", `{"stringData":{"a":"wrong"}}`)
	// These kinds are polled. An edit brings the next look forward.
	s.Object("Environment", "pr", ofShop+", ttl: 1d")
	s.AwaitField("service/web", ".spec.selector", `{"dormouse.dev/application":"web"}`)
	s.AwaitField("deployment/web", container+".args", `["a"]`)
	s.AwaitField("rolebinding/pr-rb", ".subjects[*].name", "ada")
	s.AwaitField("secret/pr-key", ".data.a", "cmlnaHQ=")
}

func TestAnOrphanedServiceLeadsToItsPodsAndStaysClosed(t *testing.T) {
	s := shared(t)
	const private = "image: web, port: 80, service: {type: LoadBalancer}, sleep: {after: 1h, allowFrom: [{cidr: 192.0.2.0/24}]}"
	s.App("web", private)
	entrance(s, "web", 0)
	s.Kube("delete", "app", "web", "--cascade=orphan")
	s.Gone("application-web", &v1alpha1.WakeRoute{})
	s.Must(s.FieldIs("service/web", ".spec.selector} {.spec.loadBalancerSourceRanges",
		`{"dormouse.dev/application":"web"} ["192.0.2.0/24"]`)())
	s.AwaitText("networkpolicy/web-allow-from", ".spec.ingress[0].from", "192.0.2.0/24")

	s.App("web", private)
	s.AwaitField("service/web", ".spec.selector", "")
	s.Gone("web-allow-from", &networkingv1.NetworkPolicy{})
}

func TestABypassLeavesClosedWhatWasClosed(t *testing.T) {
	s := alone(t)
	const private = "image: web, port: 80, service: {type: LoadBalancer}, sleep: {after: 1h, holdTimeout: 1s, allowFrom: [{cidr: " +
		"192.0.2.0/24}]}"
	s.App("private", private)
	s.App("widened", private)
	s.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: everyone},
  spec: {podSelector: {matchLabels: {dormouse.dev/application: widened}}, ingress: [{}]}}`)
	entrance(s, "private", 0)
	entrance(s, "widened", 0)
	bypass := func(value string) {
		s.Kube("-n", "dormouse-system", "patch", "configmap/dormouse-settings", "-p", `{"data":{"bypass":`+value+`}}`)
	}
	bypass(`"true"`)
	defer bypass("null")

	s.AwaitField("service/private", ".spec.selector} {.spec.loadBalancerSourceRanges",
		`{"dormouse.dev/application":"private"} ["192.0.2.0/24"]`)
	s.Contains(s.Text(s.Field("networkpolicy/private-allow-from", ".spec.ingress[0]")), "192.0.2.0/24", s.Name, `"port":80`)
	s.Contains(s.AwaitReason("widened", v1alpha1.ConditionStalled, v1alpha1.ReasonBypassRefused), "NetworkPolicy everyone")
	s.Throughout(2*time.Second, s.FieldIs("service/widened", ".spec.selector", ""))

	bypass("null")
	s.AwaitField("service/private", ".spec.selector}{.spec.loadBalancerSourceRanges", "")
	s.Gone("private-allow-from", &networkingv1.NetworkPolicy{})
}

func TestEditsMadeDuringALoanOutlastIt(t *testing.T) {
	s := shared(t)
	s.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {dormouse.dev/owner: Application/web}},
  spec: {type: LoadBalancer, loadBalancerSourceRanges: [0.0.0.0/0], selector: {app: a}, ports: [{port: 80}]}}`)
	s.App("web", "image: web, port: 80, service: {type: LoadBalancer}")
	s.AwaitField("service/web", ".spec.selector", `{"dormouse.dev/application":"web"}`)
	s.Kube("patch", "service/web", "-p", `{"metadata":{"labels":{"team":"b"}},"spec":{"loadBalancerSourceRanges":["192.0.2.0/24"]}}`)

	s.Kube("delete", "app", "web")
	s.AwaitField("service/web", ".spec.selector} {.metadata.labels} {.spec.loadBalancerSourceRanges",
		`{"app":"a"} {"team":"b"} ["192.0.2.0/24"]`)
}

func TestAdoptTakesAServiceOnlyIfItSelectsEveryPod(t *testing.T) {
	s := shared(t)
	s.Apply(workloadYAML("Deployment", "replicas: 2,", ""))
	s.Apply(`{apiVersion: v1, kind: Service, metadata: {name: primary, annotations: {dormouse.dev/owner: Application/primary}},
  spec: {selector: {app: theirs, role: primary}, ports: [{port: 80}]}}`)
	s.App("primary", "workloadRef: {kind: Deployment, name: theirs}, port: 80, sleep: {after: 1h}")
	s.Contains(s.AwaitReason("primary", v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), "does not select every pod")
	s.Must(s.FieldIs("service/primary", ".spec.selector.role", "primary")())
	s.Kube("delete", "app", "primary")

	s.Apply("{apiVersion: v1, kind: Service, metadata: {name: all}, spec: {selector: {app: theirs}, ports: [{port: 80}]}}")
	_, err := s.Run("adopt", "deployment/theirs", "--name=all")
	s.Refused(err, "dormouse.dev/owner=Application/all")
	s.Kube("annotate", "service/all", "dormouse.dev/owner=Application/all")
	s.Text(s.Run("adopt", "deployment/theirs", "--name=all"))
	s.AwaitField("service/all", ".spec.selector", "")
}

func TestAnEnvironmentDoesNotTakeARetainedClaim(t *testing.T) {
	s := withMaker(shared(t))
	const stored = "image: db, storage: {mountPath: /data, size: 1Gi}"
	s.App("pr-db", stored)
	s.AwaitField("application/pr-db", ".status.persistentVolumeClaimRef.name", "pr-db")
	s.Kube("delete", "app", "pr-db")

	s.Apply(shopYAML("", "{name: db, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {"+stored+"}}}"))
	s.Object("Environment", "pr", ofShop)
	s.Contains(s.AwaitReason("pr-db", v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), "retained by an earlier Application")
	s.Throughout(time.Second, s.FieldIs("persistentvolumeclaim/pr-db", ".metadata.ownerReferences", ""))
}
