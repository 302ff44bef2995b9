package android

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

func parse[Value v1alpha1.RedroidInstance | v1alpha1.RedroidTask | []corev1.VolumeMount](t *testing.T, text string) *Value {
	t.Helper()
	value := new(Value)
	if err := yaml.UnmarshalStrict([]byte(text), value); err != nil {
		t.Fatal(err)
	}
	return value
}

func deviceWith(t *testing.T, spec string) *v1alpha1.RedroidInstance {
	return parse[v1alpha1.RedroidInstance](
		t,
		"{metadata: {name: pixel, namespace: dev}, spec: {index: 7, adbPort: 6000, sharedDataPVC: base, diffDataPVC: diff, "+spec+"}}",
	)
}

func TestThePodIsWhatRedroidAsksFor(t *testing.T) {
	device := deviceWith(t, `gpuMode: host, gpuNode: /dev/dri/renderD128, screen: {width: 1080, fps: 60}, extraArgs: ["ro.x=$(X)"],
  network: {dns: [10.0.0.10, 10.0.0.11], proxy: {type: static, host: $(HOST), port: 8080, excludeList: "a,b"}}`)
	android := buildPod(device, roleDevice, "r", "dormouse").Spec.Containers[0]
	diff := cmp.Diff([]string{
		"androidboot.redroid_gpu_mode=host",
		"androidboot.use_memfd=1",
		"androidboot.use_redroid_overlayfs=1",
		"androidboot.redroid_gpu_node=/dev/dri/renderD128",
		"androidboot.redroid_width=1080",
		"androidboot.redroid_fps=60",
		"androidboot.redroid_net_ndns=2",
		"androidboot.redroid_net_dns1=10.0.0.10",
		"androidboot.redroid_net_dns2=10.0.0.11",
		"androidboot.redroid_net_proxy_type=static",
		"androidboot.redroid_net_proxy_host=$$(HOST)",
		"androidboot.redroid_net_proxy_port=8080", "androidboot.redroid_net_proxy_exclude_list=a,b", "ro.x=$(X)",
	}, android.Args)
	if diff != "" || android.Command != nil || !*android.SecurityContext.Privileged {
		t.Errorf("it must be privileged, keep its entrypoint, and have these arguments:\n%s", diff)
	}
	if diff := cmp.Diff(*parse[[]corev1.VolumeMount](t, `[{name: data-base, mountPath: /data-base, readOnly: true},
  {name: data-diff, mountPath: /data-diff, subPath: "7"}, {name: wrapper, mountPath: /.dormouse},
  {name: wrapper, mountPath: /init, subPath: dormouse}, {name: kmsg, mountPath: /dev/kmsg, subPath: pipe}]`), android.VolumeMounts); diff != "" {
		t.Error(diff)
	}

	base := buildPod(deviceWith(t, "baseMode: true, disableKmsgRedirect: true, disableInitWrapper: true"), roleDevice, "r", "dormouse")
	if diff := cmp.Diff(
		[]corev1.VolumeMount{{Name: baseVolume, MountPath: "/data"}},
		base.Spec.Containers[0].VolumeMounts,
	); diff != "" || len(base.Spec.Volumes) != 1 {
		t.Errorf("in base mode: %s", diff)
	}
}

// A change to any of these would restart every device, or run every finished task again.
func TestStoredNamesAndRevisionsStayAsTheyAre(t *testing.T) {
	device := deviceWith(t, "image: redroid, sleep: {after: 1h}")
	revision, err := children.Digest(podSource(device))
	task := parse[v1alpha1.RedroidTask](t, "{metadata: {name: smoke}}")
	diff := cmp.Diff([]string{
		"v1-923d9b74e7e5b639dbcb",
		"android-diff-7",
		"android-base-base",
		"smoke-pixel-9c8fadad",
		"smoke-pixel-9c8fadad",
	},
		[]string{revision, layerOf(device), baseOf(device), JobName(task, "pixel"), cronJobName(task, "pixel")})
	if diff != "" || err != nil {
		t.Error(err, diff)
	}
	if other := parse[v1alpha1.RedroidTask](t, "{metadata: {name: smoke-a}}"); JobName(other, "b") == JobName(task, "a-b") {
		t.Error("two pairs of task and device share a name")
	}
}

func TestATasksMounts(t *testing.T) {
	const spec = `volumes: [{name: v, emptyDir: {}}, {name: unused, emptyDir: {}}],
  instances: [{name: pixel, volumes: [{name: v, secret: {secretName: s}}], volumeMounts: [{name: v, mountPath: /a/}]}],
  integrations: [{name: t, image: t, adbConnect: true, command: [echo, "two\nlines $HOME"],
    volumeMounts: [{name: v, mountPath: /b}, {name: data-diff, mountPath: /mine, subPath: upper}],
    configs: [{configMapName: c, key: k, mountPath: /a}, {configMapName: c, key: k, mountPath: /b}]}]`
	own := "{name: " + configVolume("c") + ", mountPath: /b, subPath: k, readOnly: true}, {name: v, mountPath: /a/}]"
	for mode, want := range map[string]string{
		"":                       "[{name: data-diff, mountPath: /mine, subPath: 7/upper, readOnly: true}, " + own,
		"suspendInstance: true,": "[{name: data-diff, mountPath: /mine, subPath: 7/upper, readOnly: true}, " + own,
		"suspendInstance: true, android: None,": `[{name: data-base, mountPath: /data-base, readOnly: true}, {name: data-diff, mountPath: /data-diff, subPath: "7"},
  {name: data-diff, mountPath: /mine, subPath: 7/upper}, ` + own,
	} {
		task := parse[v1alpha1.RedroidTask](t, "{metadata: {name: smoke}, spec: {"+mode+spec+"}}")
		device := deviceWith(t, "")
		before := task.DeepCopy()
		template := buildJobTemplate(task, device, "dormouse").Spec.Template
		tool := template.Spec.Containers[0]
		diff := cmp.Diff(*parse[[]corev1.VolumeMount](t, want), tool.VolumeMounts) + cmp.Diff(before, task)
		if diff != "" || len(CheckTask(task)) > 0 {
			t.Errorf("%q: %v\n%s", mode, CheckTask(task), diff)
		}
		first := template.Spec.Volumes[0]
		if first.Name != "v" || first.Secret == nil || tool.Command[len(tool.Command)-1] != "two\nlines $HOME" {
			t.Errorf("%q: the volume is %+v, and the command %q", mode, first, tool.Command)
		}
		if selectorOf(device, roleDevice).AsSelector().Matches(labels.Set(template.Labels)) {
			t.Errorf("%q: the device's Service would select the task's pod", mode)
		}
	}
}
