package flow

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
)

func TestAModuleIsToldItsMemoryLimit(t *testing.T) {
	module := &v1alpha1.FlowModule{}
	environment := func() []corev1.EnvVar {
		return buildModule(module, "image").Spec.Template.Spec.Containers[0].Env
	}
	if got := environment(); len(got) > 0 {
		t.Errorf("with no limit, it has %v", got)
	}
	module.Spec.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
	if diff := cmp.Diff([]corev1.EnvVar{{Name: names.MemoryLimitVariable, Value: "1073741824"}}, environment()); diff != "" {
		t.Error(diff)
	}
}
