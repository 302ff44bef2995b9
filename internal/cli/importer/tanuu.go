package importer

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// earlyVersion is the Kubernetes version for an older Devenv that left the choice to its template. Tanuu's own samples
// use it.
const earlyVersion = "v1.29.4"

func convertTanuu(original *unstructured.Unstructured) (result Result, err error) {
	if original.GetKind() == "TanuuNode" {
		return result, noCounterpart(original.GetKind(), ": it is Crossplane's, and needs no conversion")
	} else if original.GetKind() != "Devenv" {
		return result, noCounterpart(original.GetKind(), "")
	}
	early := original.GroupVersionKind().Group == "tanuu.dev.envs"
	moveToDormouse(original, &result)
	if at(original.Object, "spec") == nil {
		original.Object["spec"] = object{}
	}
	spec := at(original.Object, "spec")
	dropEmpty(spec)
	spec["provider"] = string(v1alpha1.ProviderOmni)
	result.warn("this makes a new cluster; it waits as NameTaken for as long as Omni has Tanuu's of the same name")
	result.warn("it gets no Tailscale, GitHub or 1Password credentials until you add integrations")
	if spec["size"] != nil {
		delete(spec, "size")
		result.warn("size, which had no effect, is dropped; use workerMachineType")
	}
	if fmt.Sprint(spec["ctrlReplicas"]) == "0" {
		delete(spec, "ctrlReplicas")
		result.warn("ctrlReplicas: 0 becomes 1")
	}
	if spec["gpu"] == true && spec["gpuReplicas"] == nil {
		spec["gpuReplicas"] = int64(1)
		result.warn("gpu: true becomes gpuReplicas: 1")
	}
	delete(spec, "gpu")
	if early && spec["workerReplicas"] == nil {
		spec["workerReplicas"] = int64(1)
		result.warn("it has no workerReplicas, and gets 1")
	}
	if spec["k8sVersion"] == nil {
		spec["k8sVersion"] = earlyVersion
		result.warn("it has no k8sVersion, and gets " + earlyVersion + "; set the one that you want before you apply it")
	}
	if spec["cloudProvider"] == nil {
		return result, errors.New(
			"it has no spec.cloudProvider; add the one that your Crossplane compositions are labelled with, such as google")
	}
	if spec["ctrlMachineType"] != nil || spec["workerMachineType"] != nil || spec["gpuMachineType"] != nil {
		result.warn("its machine types now take effect")
	}
	if spec["templateCM"] != nil {
		result.warn(fmt.Sprintf("copy the ConfigMap %v from tanuu-system to Dormouse's namespace", spec["templateCM"]))
	}
	return result, nil
}
