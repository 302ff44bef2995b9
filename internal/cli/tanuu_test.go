package cli

import (
	"strings"
	"testing"
)

func TestImportTanuu(t *testing.T) {
	for original, wanted := range map[string][]string{
		`{apiVersion: tanuu.dev/v1alpha1, kind: Devenv, metadata: {name: a, finalizers: [tanuu.dev/finalizer]}, status: {status: Ready},
  spec: {name: b, cloudProvider: google, k8sVersion: v1.30.1, talosVersion: v1.8.0, workerReplicas: 2, ctrlReplicas: 0, gpuReplicas: 0, zone: "", size: small, templateCM: mine}}`: {
			"provider: omni",
			"name: b",
			"k8sVersion: v1.30.1",
			"workerReplicas: 2",
			"size, which had no effect",
			"0 becomes 1",
			"copy the ConfigMap mine",
		},
		`{apiVersion: tanuu.dev.envs/v1alpha1, kind: Devenv, metadata: {name: a}, spec: {name: a, cloudProvider: google, gpu: true}}`: {
			"provider: omni", "  gpuReplicas: 1", "workerReplicas: 1", "it has no k8sVersion",
		},
	} {
		stdout, stderr, err := run(t, original, "import", "-")
		for _, want := range wanted {
			if err != nil || !strings.Contains(stdout+stderr, want) || strings.Contains(stdout, "tanuu") {
				t.Errorf("want %q; got %v and:\n%s%s", want, err, stdout, stderr)
			}
		}
		if output, stderr, err := run(t, stdout, "validate", "-"); err != nil || !strings.HasPrefix(output, "1 valid") {
			t.Errorf("%v: %s%s", err, output, stderr)
		}
	}
	const even = "{apiVersion: tanuu.dev/v1alpha1, kind: Devenv, metadata: {name: a}, spec: {cloudProvider: google, k8sVersion: " +
		"v1.30.1, ctrlReplicas: 2}}"
	if _, stderr, err := run(t, even, "import", "-"); err == nil || !strings.Contains(stderr, "must be 1, 3 or 5") {
		t.Errorf("got %v: %s", err, stderr)
	}
}
