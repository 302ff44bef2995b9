package flow

import (
	"cmp"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

const (
	// nonRoot is the UID in Dormouse's image. Every module's image is run with it too.
	nonRoot = 65532
	// lingerSeconds is how long a terminating replica keeps serving, so that it is removed from the Services' endpoints
	// first.
	lingerSeconds = 5
	storeDir      = "/data"
)

func replicaLabels(module string) labels.Set { return labels.Set{v1alpha1.LabelFlowModule: module} }

func storeLabels() labels.Set { return children.StandardLabels(names.Store, "flow-store") }

func buildAccount(module *v1alpha1.FlowModule) (*corev1.ServiceAccount, *rbacv1.RoleBinding) {
	name := names.Module(module.Name)
	return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: names.ModuleRole},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: name, Namespace: module.Namespace}},
	}
}

func buildService(name string, selector labels.Set, portName string, port int32) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		Selector: selector,
		Ports:    []corev1.ServicePort{{Name: portName, Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(port)}},
	}}
}

// buildDeployment returns a Deployment whose pods meet the restricted Pod Security Standard.
func buildDeployment(name string, module *v1alpha1.FlowModule, selector labels.Set, container corev1.Container) *appsv1.Deployment {
	container.Args = append(container.Args, "--namespace="+module.Namespace)
	container.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	container.SecurityContext = &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	if len(container.Resources.Requests)+len(container.Resources.Limits) == 0 {
		container.Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("20m"),
			corev1.ResourceMemory: resource.MustParse("64Mi"),
		}
	}
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)),
		Selector: &metav1.LabelSelector{MatchLabels: selector},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector}, Spec: corev1.PodSpec{
			ServiceAccountName: names.Module(module.Name),
			EnableServiceLinks: new(false),
			Containers:         []corev1.Container{container},
			NodeSelector:       labels.Merge(labels.Set{corev1.LabelOSStable: "linux"}, module.Spec.NodeSelector),
			Tolerations:        module.Spec.Tolerations,
			PriorityClassName:  module.Spec.PriorityClassName,
			ImagePullSecrets:   module.Spec.ImagePullSecrets,
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				RunAsUser:      new(int64(nonRoot)),
				FSGroup:        new(int64(nonRoot)),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}},
	}}
}

func buildModule(module *v1alpha1.FlowModule, image string) *appsv1.Deployment {
	probe := func(path string, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:     corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(names.HealthPort)}},
			PeriodSeconds:    period,
			FailureThreshold: failures,
			TimeoutSeconds:   5,
		}
	}
	container := corev1.Container{
		Name:          "module",
		Image:         image,
		Args:          []string{"--name=" + module.Name},
		Resources:     module.Spec.Resources,
		StartupProbe:  probe("/readyz", 1, 300),
		LivenessProbe: probe("/healthz", 10, 6),
		Lifecycle:     &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: lingerSeconds}}},
	}
	if module.Name == v1alpha1.StandardModule {
		container.Args = append([]string{"module"}, container.Args...)
	}
	if module.Spec.OTLPEndpoint != "" {
		container.Args = append(container.Args, "--otlp-endpoint="+module.Spec.OTLPEndpoint)
	}
	if secret := module.Spec.OTLPHeadersSecretName; secret != "" {
		container.Env = []corev1.EnvVar{{Name: names.OTLPHeadersVariable, ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Key: "headers"},
		}}}
	}
	if limit := module.Spec.Resources.Limits.Memory().Value(); limit > 0 {
		container.Env = append(container.Env, corev1.EnvVar{Name: names.MemoryLimitVariable, Value: strconv.FormatInt(limit, 10)})
	}
	deployment := buildDeployment(names.Module(module.Name), module, replicaLabels(module.Name), container)
	*deployment.Spec.Replicas = ptr.Deref(module.Spec.Replicas, 1)
	// A replica decides itself how long its runs get, and mostly ends at once.
	deployment.Spec.Template.Spec.TerminationGracePeriodSeconds = new(int64((names.LongestDrain + time.Minute).Seconds()))
	return deployment
}

func buildStore(module *v1alpha1.FlowModule, image string) *appsv1.Deployment {
	deployment := buildDeployment(names.Store, module, storeLabels(), corev1.Container{
		Name:         "store",
		Image:        image,
		Args:         []string{"flow-store", "--dir=" + storeDir},
		Resources:    cmp.Or(module.Spec.Store, &v1alpha1.FlowStore{}).Resources,
		VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: storeDir}},
		StartupProbe: &corev1.Probe{
			ProbeHandler:     corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(names.StorePort)}},
			PeriodSeconds:    1,
			FailureThreshold: 600,
		},
	})
	deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	deployment.Spec.Template.Spec.Volumes = []corev1.Volume{{
		Name:         "data",
		VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: names.Store}},
	}}
	return deployment
}

func buildStorePVC(spec *v1alpha1.FlowStore) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: names.Store}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		StorageClassName: spec.StorageClassName,
		Resources: corev1.VolumeResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceStorage: *cmp.Or(spec.Size, new(resource.MustParse("1Gi")))},
		},
	}}
}
