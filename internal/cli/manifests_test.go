package cli

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"dormouse.dev/dormouse/internal/cli/command"
)

func run(t *testing.T, input string, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, output bytes.Buffer
	root := newRoot(command.NewSession(strings.NewReader(input), &out, &output))
	root.SetArgs(args)
	err = root.ExecuteContext(t.Context())
	return out.String(), output.String(), err
}

func TestValidateNamesFileObjectAndField(t *testing.T) {
	stdout, stderr, err := run(t, `apiVersion: v1
kind: Secret
metadata: {name: other}
---
apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata: {name: shop, lables: {}}
spec: {image: shop, port: 80, sleep: {afer: 1m}}
---
apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata: {name: nightly}
spec: {cronJob: {schedule: "61 2 * * *", timeZone: Berlin, jobTemplate: {}}}
---
{apiVersion: dormouse.dev/v1, kind: Application, metadata: {name: early}}
---
{apiVersion: workload.otterscale.io/v1alpha1, kind: Application, metadata: {name: old}}
`, "validate", "-")
	want := []string{
		"error: standard input:5: Application shop: metadata.lables: unknown field",
		"error: standard input:5: Application shop: spec.sleep.afer: unknown field",
		`error: standard input:10: Application nightly: spec.cronJob.schedule: "61 2 * * *" is not a cron line`,
		`error: standard input:10: Application nightly: spec.cronJob.timeZone: "Berlin" is not a time zone`,
		"error: standard input:15: Application early: apiVersion: Unsupported value",
		"error: standard input:17: Application old: apiVersion: this is another operator's kind",
	}
	got := strings.Split(strings.TrimSpace(stderr), "\n")
	diff := cmp.Diff(want, got, cmp.Comparer(func(a, b string) bool { return strings.HasPrefix(a, b) || strings.HasPrefix(b, a) }))
	if diff != "" || err == nil {
		t.Errorf("error %v, and:\n%s", err, diff)
	}
	if stdout != "0 valid, 1 skipped, 6 errors\n" {
		t.Errorf("got %q", stdout)
	}
}

func TestExamplesAreValid(t *testing.T) {
	if stdout, stderr, err := run(t, "", "validate", "../../examples"); err != nil || strings.HasPrefix(stdout, "0 valid") {
		t.Errorf("%v: %s%s", err, stdout, stderr)
	}
}

const deployment = `{template: {spec: {containers: [{name: web, image: web}]}}}`

func TestImport(t *testing.T) {
	stdout, stderr, err := run(t, `# Kept as it is.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
---
apiVersion: workload.otterscale.io/v1alpha1
kind: Application
metadata: {name: web, uid: "1", resourceVersion: "2"}
spec:
  deployment: `+deployment+`
  service: {ports: [{port: 80}], externalIPs: [192.0.2.1]}
  persistentVolumeClaim: {volumeName: v}
status: {observedGeneration: 3}
`, "import", "-")
	diff := cmp.Diff(`# Kept as it is.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
---
apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata:
  name: web
spec:
  deploymentConfig:
    deployment:
      template:
        spec:
          containers:
          - image: web
            name: web
    service:
      ports:
      - port: 80
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: web
spec:
  volumeName: v
`, stdout)
	if diff != "" || err != nil {
		t.Errorf("error %v, %s, and:\n%s", err, stderr, diff)
	}
	for _, warning := range []string{
		"Application web: service.externalIPs is dropped",
		"PersistentVolumeClaim of its own",
		"has no selector",
	} {
		if !strings.Contains(stderr, warning) {
			t.Errorf("no warning says %q:\n%s", warning, stderr)
		}
	}
}

func TestImportPrintsNothingAfterAnError(t *testing.T) {
	stdout, stderr, err := run(t, `{apiVersion: v1, kind: ConfigMap, metadata: {name: fine}}
---
{apiVersion: workload.otterscale.io/v1alpha1, kind: Application, metadata: {name: a.b}, spec: {deploymentConfig: {deployment: `+deployment+`}}}
`, "import", "-")
	if err == nil || stdout != "" || !strings.Contains(stderr, "Application a.b: metadata.name also names a Service") {
		t.Errorf("got %v, %q, %q", err, stdout, stderr)
	}
}

func TestImportRedroid(t *testing.T) {
	const device = "{apiVersion: redroid.isning.moe/v1alpha1, kind: RedroidInstance, metadata: {name: a}, spec: {index: 0, gpuMode: " +
		"none, gpuNode: '', kmsgToolsImage: x, service: {type: NodePort}}}"
	const task = "{apiVersion: redroid.isning.moe/v1alpha1, kind: RedroidTask, metadata: {name: t}, spec: {instances: [{name: " +
		"a}], integrations: [{name: i, image: i, command: [c], volumeMounts: [{name: VOLUME, mountPath: /v}]}]}}"
	stdout, stderr, err := run(t, device+"\n---\n"+strings.Replace(task, "VOLUME", "data-diff", 1), "import", "-")
	for _, want := range []string{
		"gpuMode: guest",
		"cidr: 10.0.0.0/8",
		"adbConnect: true",
		"imagePullPolicy: Always",
		"kmsgToolsImage is dropped",
		"only the device's own folder",
	} {
		if err != nil || !strings.Contains(stdout+stderr, want) {
			t.Errorf("want %q; got %v and:\n%s%s", want, err, stdout, stderr)
		}
	}
	if _, stderr, err := run(t, strings.Replace(task, "VOLUME", "undeclared", 1), "import", "-"); err == nil ||
		!strings.Contains(stderr, `spec.integrations[0].volumeMounts: no volume is called "undeclared"`) {
		t.Errorf("got %v: %s", err, stderr)
	}
}

func TestImportSpheric(t *testing.T) {
	stdout, stderr, err := run(t, `{apiVersion: compute.spheric.cloud/v1alpha1, kind: Machine, metadata: {name: m}, spec: {machineClassRef: {name: big}, efiVars: [{name: v, uuid: 8be4df61-93ca-11d2-aa0d-00e098032b8c, value: x}],
  volumes: [{name: a, volumeRef: {name: d}}, {name: b, ephemeral: {volumeTemplate: {spec: {volumeClassRef: {name: fast}, resources: {storage: 1Gi, iops: 5}}}}}]}}
---
{apiVersion: core.spheric.cloud/v1alpha1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {requests.memory: 1Gi}}}`, "import", "-")
	for _, want := range []string{
		"kind: Instance",
		"instanceTypeRef",
		"diskRef",
		"diskTemplate",
		"typeRef",
		"firmware: UEFI",
		"resources.iops is dropped",
		"dormouse.dev/memory: 1Gi",
	} {
		if err != nil || !strings.Contains(stdout+stderr, want) {
			t.Errorf("want %q; got %v and:\n%s%s", want, err, stdout, stderr)
		}
	}
	if _, stderr, err := run(t, "{apiVersion: networking.spheric.cloud/v1alpha1, kind: NATGateway, metadata: {name: out}}",
		"import", "-"); err == nil || !strings.Contains(stderr, "outbound: true") {
		t.Errorf("got %v: %s", err, stderr)
	}
}

func TestValidateLooksInsideTemplates(t *testing.T) {
	_, stderr, err := run(t, `{apiVersion: dormouse.dev/v1alpha1, kind: Environment, metadata: {name: pr}, spec: {template: shop, parameters: {sise: 1Gi}}}
---
apiVersion: dormouse.dev/v1alpha1
kind: EnvironmentTemplate
metadata: {name: shop}
spec:
  parameters: [{name: size}]
  members:
    - {name: db, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: db, prot: 1, storage: {mountPath: /a, size: "${{ parameters.size }}"}}}}
    - {name: web, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: web, port: "${{ members.db.name }}"}}}
`, "validate", "-")
	want := []string{
		`Environment pr: parameter size has no default, so give it a value; template shop has no parameter "sise"`,
		"shop: member db: spec.prot: unknown field",
		"shop: member web: spec.port: ",
	}
	got := strings.Split(strings.TrimSpace(stderr), "\n")
	if err == nil || !slices.EqualFunc(got, want, strings.Contains) {
		t.Errorf("got %v:\n%s", err, stderr)
	}
}
