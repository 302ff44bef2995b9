package hosted

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	controlPlane      = "control-plane"
	componentLabel    = "app.kubernetes.io/component"
	egressSocket      = "/run/link/egress"
	etcdURL           = "https://127.0.0.1:2379"
	peerPort          = 2380
	tenYearsInSeconds = "315360000"
	nonRootUID        = 65532
)

var controllerPrograms = []string{"kube-controller-manager", "kube-scheduler"}

func (c *cluster) controlName(i int) string { return fmt.Sprintf("%s-control-%d", c.Name, i) }
func (c *cluster) controllersName() string  { return c.Name + "-controllers" }
func (c *cluster) peersName() string        { return c.Name + "-peers" }
func (c *cluster) peerName(i int) string    { return c.controlName(i) + "." + c.peersName() }

func (c *cluster) labels(component string) labels.Set {
	return labels.Merge(children.StandardLabels(c.Name, component), labels.Set{v1alpha1.LabelDevenv: c.Name})
}

func (c *cluster) selector() labels.Set {
	return labels.Set{v1alpha1.LabelDevenv: c.Name, componentLabel: controlPlane}
}

func container(name, image, cpu, memory string, command ...string) corev1.Container {
	return corev1.Container{
		Name:                     name,
		Image:                    image,
		ImagePullPolicy:          corev1.PullIfNotPresent,
		Command:                  command,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)},
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "keys", MountPath: keysDir, ReadOnly: true}},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			// The official kube-apiserver binary has NET_BIND_SERVICE as a file capability, and cannot be executed
			// without it.
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_BIND_SERVICE"}},
		},
	}
}

// pod returns a pod that meets the restricted Pod Security Standard and has no credentials for the host cluster.
func (c *cluster) pod(name, component string, containers ...corev1.Container) *corev1.Pod {
	secret := func(name string) corev1.VolumeProjection {
		return corev1.VolumeProjection{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: c.labels(component)}, Spec: corev1.PodSpec{
		Containers:                   containers,
		AutomountServiceAccountToken: new(false),
		EnableServiceLinks:           new(false),
		// A short grace period is safe, because etcd syncs every write before it answers. With a longer one, an API
		// server that has lost its etcd would take a minute to exit.
		TerminationGracePeriodSeconds: new(int64(1)),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:        new(true),
			RunAsUser:           new(int64(nonRootUID)),
			FSGroup:             new(int64(nonRootUID)),
			FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
			SeccompProfile:      &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []corev1.Volume{{Name: "keys", VolumeSource: corev1.VolumeSource{
			Projected: &corev1.ProjectedVolumeSource{
				Sources: []corev1.VolumeProjection{secret(c.authoritiesName()), secret(c.certificatesName())},
			},
		}}},
	}}
	if c.Spec.CtrlSelector != "" {
		pod.Spec.NodeSelector = map[string]string{v1alpha1.LabelNodeType: string(c.Spec.CtrlSelector)}
	}
	pods.MatchArchitecture(&pod.Spec, c.Image)
	if c.OpenShift {
		pods.LeaveUserToOpenShift(&pod.Spec)
	}
	return pod
}

func (c *cluster) etcdFlags(i int) []string {
	flags := []string{
		"etcd",
		"--name=" + c.controlName(i),
		"--data-dir=/data/etcd",
		"--logger=zap",
		"--log-level=warn",
		"--listen-client-urls=" + etcdURL,
		"--advertise-client-urls=" + etcdURL,
		"--client-cert-auth",
		"--trusted-ca-file=" + certPath(etcdCA),
		"--cert-file=" + certPath("etcd"),
		"--key-file=" + keyPath("etcd"),
		"--peer-client-cert-auth",
		"--peer-trusted-ca-file=" + certPath(etcdCA),
		"--peer-cert-file=" + certPath("etcd"),
		"--peer-key-file=" + keyPath("etcd"),
	}
	if len(c.control) == 1 {
		// A single member has no peers to wait for, so short election timings make it start sooner.
		return append(
			flags,
			fmt.Sprintf("--listen-peer-urls=https://127.0.0.1:%d", peerPort),
			"--heartbeat-interval=20",
			"--election-timeout=100",
		)
	}
	url := func(i int) string { return fmt.Sprintf("https://%s:%d", c.peerName(i), peerPort) }
	var members []string
	for peer := range c.control {
		members = append(members, c.controlName(peer)+"="+url(peer))
	}
	return append(
		flags,
		fmt.Sprintf("--listen-peer-urls=https://0.0.0.0:%d", peerPort),
		"--initial-advertise-peer-urls="+url(i),
		"--initial-cluster="+strings.Join(members, ","),
	)
}

func apiServerFlags() []string {
	return []string{
		"kube-apiserver",
		fmt.Sprint("--secure-port=", link.APIPort),
		"--advertise-address=" + link.LocalAddress,
		"--endpoint-reconciler-type=none",
		"--etcd-servers=" + etcdURL,
		"--etcd-cafile=" + certPath(etcdCA),
		"--etcd-certfile=" + certPath("etcd"),
		"--etcd-keyfile=" + keyPath("etcd"),
		"--tls-cert-file=" + certPath("apiserver"),
		"--tls-private-key-file=" + keyPath("apiserver"),
		"--client-ca-file=" + certPath(clusterCA),
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--enable-bootstrap-token-auth",
		"--allow-privileged=true",
		"--service-cluster-ip-range=" + link.ServiceRange,
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + certPath(serviceAccounts),
		"--service-account-signing-key-file=" + keyPath(serviceAccounts),
		// The link authenticates the worker behind each host name, so kubelets need no serving certificates.
		"--egress-selector-config-file=" + keysDir + "/egress.json",
		"--kubelet-preferred-address-types=Hostname",
		"--kubelet-client-certificate=" + certPath("apiserver"),
		"--kubelet-client-key=" + keyPath("apiserver"),
		"--requestheader-client-ca-file=" + certPath(proxyCA),
		"--requestheader-allowed-names=front-proxy-client",
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + certPath("front-proxy"),
		"--proxy-client-key-file=" + keyPath("front-proxy"),
		"--profiling=false",
		// Never evict pods from an unreachable worker. It may be hibernated and waiting for room on its host, for any
		// length of time.
		"--default-not-ready-toleration-seconds=" + tenYearsInSeconds,
		"--default-unreachable-toleration-seconds=" + tenYearsInSeconds,
	}
}

func (c *cluster) controlPod(release Version, i int) *corev1.Pod {
	etcd := container("etcd", c.imageOf(release, "etcd"), "20m", "64Mi", c.etcdFlags(i)...)
	api := container("kube-apiserver", c.imageOf(release, "kube-apiserver"), "50m", "256Mi", apiServerFlags()...)
	linker := container("link", c.Image, "5m", "24Mi", "dormouse", "in-devenv", "link", keysDir, egressSocket)
	socket := corev1.VolumeMount{Name: "link", MountPath: "/run/link"}
	etcd.VolumeMounts = append(etcd.VolumeMounts, corev1.VolumeMount{Name: "data", MountPath: "/data"})
	api.VolumeMounts = append(api.VolumeMounts, socket)
	linker.VolumeMounts = append(linker.VolumeMounts, socket)
	api.Ports = []corev1.ContainerPort{{Name: "https", ContainerPort: link.APIPort}}
	api.ReadinessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{
			HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Port: intstr.FromInt32(link.APIPort), Path: "/readyz"},
		},
		PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 10,
	}

	pod := c.pod(c.controlName(i), controlPlane, etcd, api, linker)
	linkVolume := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	dataVolume := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: c.controlName(i)}}
	pod.Spec.Volumes = append(pod.Spec.Volumes,
		corev1.Volume{Name: "link", VolumeSource: linkVolume},
		corev1.Volume{Name: "data", VolumeSource: dataVolume},
	)
	if len(c.control) > 1 {
		pod.Spec.Hostname = pod.Name
		pod.Spec.Subdomain = c.peersName()
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			TopologyKey:       corev1.LabelHostname,
			MaxSkew:           1,
			WhenUnsatisfiable: corev1.ScheduleAnyway,
			LabelSelector:     metav1.SetAsLabelSelector(c.selector()),
		}}
	}
	return pod
}

// controllersPod runs the controller manager and the scheduler, which connect directly to the API server at address.
// There is never more than one such pod, so leader election is off and a wake does not wait for an old lease to expire.
func (c *cluster) controllersPod(release Version, address string) *corev1.Pod {
	flags := map[string][]string{"kube-controller-manager": {
		"--controllers=*,tokencleaner",
		"--use-service-account-credentials",
		"--root-ca-file=" + certPath(clusterCA),
		"--service-account-private-key-file=" + keyPath(serviceAccounts),
		"--cluster-signing-cert-file=" + certPath(clusterCA),
		"--cluster-signing-key-file=" + keyPath(clusterCA),
		"--cluster-signing-duration=" + c.lifetime().String(),
		"--flex-volume-plugin-dir=/tmp",
		"--kube-api-qps=200",
		"--kube-api-burst=400",
	}}
	var containers []corev1.Container
	for _, name := range controllerPrograms {
		command := slices.Concat([]string{
			name,
			"--kubeconfig=" + keysDir + "/" + name + ".kubeconfig",
			"--leader-elect=false",
			"--secure-port=0",
		}, flags[name])
		containers = append(containers, container(name, c.imageOf(release, name), "10m", "48Mi", command...))
	}
	pod := c.pod(c.controllersName(), "controllers", containers...)
	pod.Spec.HostAliases = []corev1.HostAlias{{IP: address, Hostnames: []string{link.ServerName}}}
	return pod
}
