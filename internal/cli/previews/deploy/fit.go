package deploy

import (
	"fmt"

	"helm.sh/helm/v4/pkg/kube"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fitToLive clears the way for two ordinary changes that the API server would refuse for good.
func (s *step) fitToLive(resources kube.ResourceList) error {
	for _, info := range resources {
		var fit func(wanted, live *unstructured.Unstructured) error
		switch info.Mapping.GroupVersionKind.GroupKind().String() {
		case "PersistentVolumeClaim":
			fit = keepSize
		case "Deployment.apps":
			fit = s.switchToRecreate
		default:
			continue
		}
		live, err := s.read(s.ctx, info)
		if err == nil && live != nil {
			err = fit(objectOf(info), live)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keepSize leaves a claim as large as it has become. None can shrink, so there would be no way back from a version that grew one.
func keepSize(wanted, live *unstructured.Unstructured) error {
	path := []string{"spec", "resources", "requests", "storage"}
	sizeOf := func(claim *unstructured.Unstructured) resource.Quantity {
		value, _, _ := unstructured.NestedFieldNoCopy(claim.Object, path...)
		size, _ := resource.ParseQuantity(fmt.Sprint(value))
		return size
	}
	asked := sizeOf(wanted)
	current := sizeOf(live)
	if asked.IsZero() || asked.Cmp(current) >= 0 {
		return nil
	}
	return unstructured.SetNestedField(wanted.Object, current.String(), path...)
}

// switchToRecreate removes the default settings of a rolling update. No apply can, since they belong to nobody.
func (s *step) switchToRecreate(wanted, live *unstructured.Unstructured) error {
	isRecreated := func(deployment *unstructured.Unstructured) bool {
		strategy, _, _ := unstructured.NestedString(deployment.Object, "spec", "strategy", "type")
		return strategy == "Recreate"
	}
	if !isRecreated(wanted) || isRecreated(live) {
		return nil
	}
	patch := client.RawPatch(types.MergePatchType, []byte(`{"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}`))
	return s.cluster.Patch(s.ctx, live, patch, client.FieldOwner(kube.ManagedFieldsManager))
}
