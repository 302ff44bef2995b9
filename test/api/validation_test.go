//go:build linux

package api

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/validate"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestServerAndValidateRefuseAlike(t *testing.T) {
	s := shared(t)
	validator, err := validate.New()
	s.Must(err)
	const sleeper = "image: web, port: 80, sleep: "
	for _, c := range []struct{ name, spec, want string }{
		{"a", "image: web", ""},
		{"a", cronJob, ""},
		{"a", "deploymentConfig: {deployment: {" + template + "}}", ""},
		{"a", "image: web, sleep: {ports: [{port: 53, passive: true}]}, service: {ports: [{port: 80}, {port: 53, protocol: UDP}]}", ""},
		{"a", "", "set exactly one of"},
		{"a", "image: web, " + job, "set exactly one of"},
		{"a", "workloadType: Job, " + cronJob, "workloadType does not match"},
		{"a.b", "image: web", "also names a Service"},
		{strings.Repeat("a", 64), "image: web", "at most 63"},
		{strings.Repeat("a", 53), cronJob, "at most 52"},
		{"a", job + ", env: [{name: A}]", "go with image"},
		{"a", job + ", port: 80", "port and service go with"},
		{"a", job + ", sleep: {}", "does not sleep"},
		{"a", "image: web, service: {type: ClusterIP}", "service needs a port"},
		{"a", "image: web, sleep: {}", "nothing could wake"},
		{"a", sleeper + "{after: 2d}", "must be a duration"},
		{"a", sleeper + "{after: 10ms}", "at least 1s"},
		{"a", sleeper + "{holdTimeout: 2h}", "at most 1h"},
		{"a", sleeper + `{awakeDuring: [{start: "8:00", end: "18:00"}]}`, "from 00:00 to 23:59"},
		{"a", sleeper + "{allowFrom: [{cidr: 10.0.0.1}]}", "must be an address range"},
		{"a", sleeper + "{allowFrom: [{passive: true}]}", "set either cidr"},
		{"a", sleeper + "{}, service: {clusterIP: None}", "headless"},
		{"a", sleeper + "{}, service: {ports: [{port: 53, protocol: UDP}]}", "only TCP can wake"},
		{"a", sleeper + "{}, service: {type: NodePort}", "would refuse every client"},
		{"a", "image: web, storage: {mountPath: data, size: 1Gi}", "absolute path"},
		{"a", `image: web, resources: {limits: {cpu: "1e1.5"}}`, "should match"},
		{"a", "image: web, service: {ports: [{port: 80, targetPort: 99999999999}]}", "less than or equal"},
		{"a", "deploymentConfig: {mountPath: /data, deployment: {" + template + "}}", "go together"},
		{"a", "deploymentConfig: {deployment: {template: {}}}", "at least one container"},
		{"a", `cronJob: {schedule: "every day", jobTemplate: {}}`, "must be five fields"},
		{"a", "workloadRef: {kind: Job, name: a}", "must be Deployment or StatefulSet"},
	} {
		refusedAlike(s, validator, kit.AppYAML(c.name, c.spec), c.want)
	}
}

func refusedAlike(s *kit.Space, validator *validate.Validator, text, want string) {
	s.T.Helper()
	documents, err := manifest.Read("manifest", strings.NewReader(text))
	s.Must(err)
	for who, err := range map[string]error{
		"the server": kit.ApplyYAML(s.Ctx, s.Access, s.Name, text, client.DryRunAll),
		"validate":   errors.Join(validator.Check(s.Ctx, &documents[0].Unstructured)...),
	} {
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			s.T.Errorf("%s says %v, want %q, of:\n%s", who, err, want, text)
		}
	}
}

func TestServerAndValidateRefuseAndroidAlike(t *testing.T) {
	s := android(t)
	validator, err := validate.New()
	s.Must(err)
	const device, task = "RedroidInstance", "RedroidTask"
	s.Eventually(func() error {
		return kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML(device, "a", "index: 0"), client.DryRunAll)
	})
	for _, c := range []struct{ kind, name, spec, want string }{
		{device, "a", "index: 0, sleep: {allowFrom: [{cidr: 10.0.0.0/8}]}, service: {type: NodePort}", ""},
		{device, "a", "", "spec.index"},
		{device, "0a", "index: 0", "also names a Service"},
		{device, "a", "index: 0, gpuMode: none", "supported values"},
		{device, "a", "index: 0, diffDataPVC: redroid-data-base-pvc", "must be two claims"},
		{device, "a", `index: 0, network: {proxy: {host: "a ro.secure=0"}}`, "should match"},
		{device, "a", "index: 0, service: {type: LoadBalancer}", "adb has no password"},
		{device, "a", "index: 0, allowFrom: [{namespace: a}], sleep: {allowFrom: [{namespace: b}]}", "not both"},
		{task, "a", "instanceSelector: {}, " + tool, ""},
		{task, "a", tool, "choose devices"},
		{task, strings.Repeat("a", 64), onPixel + tool, "at most 63"},
		{task, "a", "instances: [{name: a}, {name: a}], " + tool, "uplicate"},
		{task, "a", onPixel + "wakeInstance: true, suspendInstance: true, " + tool, "not both"},
		{task, "a", onPixel + "android: None, " + tool, "goes with suspendInstance"},
		{task, "a", onPixel + "schedule: nightly, " + tool, "must be five fields"},
		{task, "a", onPixel + "integrations: [{name: t, image: t, adbConnect: true}]", "needs command"},
	} {
		refusedAlike(s, validator, kit.ObjectYAML(c.kind, c.name, c.spec), c.want)
	}
}

func TestEditsThatCouldNeverApplyAreRefused(t *testing.T) {
	s := shared(t)
	claim := "deploymentConfig: {mountPath: /data, persistentVolumeClaim: {accessModes: [ReadWriteOnce], resources: {requests: " +
		"{storage: %s}}}, deployment: {" +
		template + "}}"
	for i, c := range []struct{ form, before, after, want string }{
		{"image: web, storage: {mountPath: /data, size: %s}", "1Gi", "1000Mi", "never shrink"},
		{claim, "2G", "1Gi", "never shrink"},
		{
			"deploymentConfig: {deployment: {selector: {matchLabels: {app: %s}}, " + template + "}}",
			"a",
			"b",
			"selector of a Deployment cannot change",
		},
		{"workloadRef: {kind: Deployment, name: %s}", "a", "b", "workloadRef cannot be"},
	} {
		name := fmt.Sprint("app-", i)
		s.App(name, fmt.Sprintf(c.form, c.before))
		s.Refused(kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.AppYAML(name, fmt.Sprintf(c.form, c.after))), c.want)
	}
}

func TestWhatOnlyTheControllerCanSeeStalls(t *testing.T) {
	s := shared(t)
	for i, c := range []struct{ spec, reason, says string }{
		{strings.Replace(cronJob, "0 2", "61 2", 1), v1alpha1.ReasonInvalidSchedule, `"61 2 * * *" is not a cron line`},
		{strings.Replace(cronJob, "schedule:", "timeZone: Berlin, schedule:", 1), v1alpha1.ReasonInvalidTimeZone, "such as Europe/Berlin"},
		{
			"deploymentConfig: {service: {ports: [{port: 80, targetPort: web}]}, deployment: {" + template + "}}",
			v1alpha1.ReasonUnknownPort,
			`named "web"`,
		},
		{
			"deploymentConfig: {service: {selector: {a: b}, ports: [{port: 80}]}, deployment: {" + template + "}}",
			v1alpha1.ReasonSelectorMismatch,
			"a=b",
		},
		{"workloadRef: {kind: StatefulSet, name: nothing}", v1alpha1.ReasonWorkloadNotFound, "no StatefulSet nothing"},
		{
			"image: web, port: 80, resources: {requests: {cpu: 2}, limits: {cpu: 1}}",
			v1alpha1.ReasonChildRefused,
			"less than or equal to cpu limit",
		},
	} {
		name := fmt.Sprint("app-", i)
		s.App(name, c.spec)
		s.Contains(s.AwaitReason(name, v1alpha1.ConditionStalled, c.reason), c.says)
	}
	// A refused Deployment does not block the Service, and is announced.
	s.AwaitField("service/app-5", ".spec.ports[0].port", "80")
	s.Eventually(func() error {
		if events := s.Kube("get", "events", "--field-selector=reason=ChildRefused,type=Warning", "-o", "name"); events == "" {
			return errors.New("no event reports the refusal")
		}
		return nil
	})
}
