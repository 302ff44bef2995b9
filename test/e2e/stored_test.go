//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/test/internal/kit"
)

// A sample is a backup that one release made: objects.json, and a folder for the volume of each claim.
var record = flag.String("record", "", "write samples to testdata/stored/`NAME`-*.tar.gz, with keys that open nothing else")

func TestAStoredDevenvHasItsObjects(t *testing.T) {
	t.Parallel()
	if *record != "" {
		s := alone(t)
		s.Object("Devenv", "kept", "sleep: {after: 1h}")
		s.awaitCluster("kept")
		s.inside("kept", "create", "configmap", "note", "--from-literal=text=from before")
		s.sleep("kept")
		s.recordSample("devenv", "secrets,devenvs")
		return
	}
	for i, sample := range samples(t, "devenv") {
		s := alone(t, fmt.Sprint(i))
		s.restoreSample(sample)
		s.Text(s.Run("wake", "devenv/kept"))
		s.Contains(s.inside("kept", "get", "configmap", "note", "-o", "jsonpath={.data.text}"), "from before")
	}
}

func TestAStoredDeviceHasItsLayer(t *testing.T) {
	t.Parallel()
	if *record != "" {
		s := alone(t)
		s.Must(s.AllowAndroid(s.Ctx, s.Name))
		run := s.cli()
		s.Device("base", phone+"index: 0, baseMode: true")
		s.Text(run("", "android", "shell", "base", "cd /data; for name in kept changed removed; do echo base > $name; done"))
		s.Text(s.Run("suspend", "base"))
		s.Kube("delete", "device", "base")
		s.Device("pixel", phone+"index: 7, sleep: {after: 1h}")
		s.Text(run("", "android", "shell", "pixel", "cd /data; echo own > changed; echo own > added; rm removed"))
		s.sleep("pixel")
		s.recordSample("device", "redroidinstances")
		return
	}
	for i, sample := range samples(t, "device") {
		s := alone(t, fmt.Sprint(i))
		s.Kube("label", "namespace", s.Name, "dormouse.dev/android=true")
		s.restoreSample(sample)
		got := s.Text(s.cli()("", "android", "shell", "pixel", "cd /data; grep . *"))
		if want := "added:own\nchanged:own\nkept:base\n"; got != want {
			t.Errorf("%s has\n%swant\n%s", sample, got, want)
		}
	}
}

func samples(t *testing.T, of string) []string {
	paths, _ := filepath.Glob("testdata/stored/*-" + of + ".tar.gz")
	if len(paths) == 0 {
		t.Fatal("there is no sample")
	}
	return paths
}

// volumeOf returns the folder on the host that backs a claim.
func (s space) volumeOf(claim string) string {
	s.T.Helper()
	s.AwaitField("persistentvolumeclaim/"+claim, ".status.phase", "Bound")
	return cluster.Dir.Path("volumes", s.Text(s.Field("persistentvolumeclaim/"+claim, ".spec.volumeName")))
}

// shell runs a program that keeps owners, extended attributes and an overlay's whiteouts, as Go's own copying does not.
func (s space) shell(program string, args ...string) {
	s.T.Helper()
	s.Text(kit.Output(exec.Command(program, args...)))
}

// recordSample lists the claims first, so that a restore creates them before their owners.
func (s space) recordSample(name, resources string) {
	folder := s.T.TempDir()
	objects := s.Kube("get", "pvc,"+resources, "-o", "json")
	s.Must(os.WriteFile(filepath.Join(folder, "objects.json"), []byte(objects), 0o644))
	for claim := range strings.FieldsSeq(s.Kube("get", "pvc", "-o", "jsonpath={.items[*].metadata.name}")) {
		s.shell("cp", "--archive", s.volumeOf(claim), filepath.Join(folder, claim))
	}
	s.Must(os.MkdirAll("testdata/stored", 0o755))
	archive := fmt.Sprintf("testdata/stored/%s-%s.tar.gz", *record, name)
	s.shell("tar", "--create", "--gzip", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--file", archive, "--directory", folder, ".")
}

// restoreSample does as a backup tool does: it creates each object without its identity and status, and fills each new volume.
func (s space) restoreSample(archive string) {
	folder := s.T.TempDir()
	s.shell("tar", "--extract", "--numeric-owner", "--xattrs", "--xattrs-include=*", "--file", archive, "--directory", folder)
	text, err := os.ReadFile(filepath.Join(folder, "objects.json"))
	s.Must(err)
	var stored unstructured.UnstructuredList
	s.Must(stored.UnmarshalJSON(text))
	for _, object := range stored.Items {
		object.SetNamespace(s.Name)
		object.SetUID("")
		object.SetResourceVersion("")
		object.SetOwnerReferences(nil)
		unstructured.RemoveNestedField(object.Object, "status")
		isClaim := object.GetKind() == "PersistentVolumeClaim"
		if isClaim {
			unstructured.RemoveNestedField(object.Object, "spec", "volumeName")
			unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "pv.kubernetes.io/bind-completed")
			unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "pv.kubernetes.io/bound-by-controller")
		}
		s.Must(s.Create(s.Ctx, &object))
		if isClaim {
			s.shell("cp", "--archive", filepath.Join(folder, object.GetName())+"/.", s.volumeOf(object.GetName()))
		}
	}
}
