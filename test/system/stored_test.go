//go:build linux

package system

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

var record = flag.String("record", "", "write this version's objects to testdata/stored/`NAME`.json.gz, with keys that open nothing")

// Each file is a namespace as one release left it. Its name is that of this test, since ids come from it.
func TestStored(t *testing.T) {
	if *record != "" {
		recordObjects(alone(t), filepath.Join("testdata/stored", *record+".json.gz"))
		return
	}
	paths, _ := filepath.Glob("testdata/stored/*.json.gz")
	if len(paths) == 0 {
		t.Fatal("there is none")
	}
	s := alone(t)
	for _, path := range paths {
		stored := readObjects(s, path)
		controller.Stop()
		// A FlowModule that was stored before modules could sleep has no route.
		s.restore(stored, "WakeRoute/flowmodule-standard")
		for _, object := range stored {
			if object.GroupVersionKind().Group == v1alpha1.GroupVersion.Group {
				s.opensWhole(&object)
			}
		}
		s.deleteNamespace()
		s.Must(s.NewNamespace(s.Ctx, s.Name))
	}
}

// opensWhole checks that the schema still takes an object's status with no field dropped, and that its id on its host is the same.
func (s space) opensWhole(stored *unstructured.Unstructured) {
	s.T.Helper()
	if stored.Object["status"] == nil {
		return
	}
	s.Eventually(func() error {
		live := named(s.Name, kit.NameOf(stored))
		s.Must(s.Get(s.Ctx, client.ObjectKeyFromObject(live), live))
		was, _, _ := unstructured.NestedString(stored.Object, "status", "id")
		if is, _, _ := unstructured.NestedString(live.Object, "status", "id"); is != was {
			return errors.New(kit.NameOf(stored) + " had the id " + was + ", and has " + is)
		}
		live.Object["status"] = stored.Object["status"]
		return s.Status().Update(s.Ctx, live, client.DryRunAll, client.FieldValidation("Strict"))
	})
}

func recordObjects(s space, path string) {
	s.Apply(join(
		object("Flow", "hook", "durable: true, project: shop, nodes: [{name: web, component: http_server}]"),
		object("FlowProject", "shop", ""),
		object("FlowTracker", "look", "project: shop"),
		object("FlowSignal", "go", "flow: hook, node: web"),
	))
	s.furnish()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	s.Must(errors.Join(json.NewEncoder(writer).Encode(s.backUp()), writer.Close(), os.WriteFile(path, packed.Bytes(), 0o644)))
}

func readObjects(s space, path string) (stored []unstructured.Unstructured) {
	packed, err := os.ReadFile(path)
	s.Must(err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	s.Must(err)
	s.Must(json.NewDecoder(reader).Decode(&stored))
	return stored
}
