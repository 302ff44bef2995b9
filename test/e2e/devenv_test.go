//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/packaging/devenvimage"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

// within runs the real kubectl against a Devenv.
func (s space) within(env string, args ...string) (string, error) {
	return s.Run(append([]string{"devenv", "shell", env, "--", s.Path(programs.Kubectl)}, args...)...)
}

func (s space) inside(env string, args ...string) string {
	s.T.Helper()
	return s.Text(s.within(env, args...))
}

// awaitCluster is patient, since workers are emulated.
func (s space) awaitCluster(env string) {
	s.T.Helper()
	if _, err := s.Kubectl(s.Ctx, "", "-n", s.Name, "wait", "devenv/"+env, "--for=condition=Ready", "--timeout=8m"); err != nil {
		nodes, _ := s.within(env, "get", "nodes,csr,events", "-A")
		s.T.Fatal(err, nodes)
	}
}

func (s space) storedAccess(env string) *rest.Config {
	s.T.Helper()
	var secret corev1.Secret
	s.Must(s.Get(s.Ctx, s.Key(env+"-kubeconfig"), &secret))
	config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data[v1alpha1.KubeconfigKey])
	s.Must(err)
	return config
}

func (s space) expiry(pem []byte) time.Time {
	s.T.Helper()
	certificates, err := cert.ParseCertsPEM(pem)
	s.Must(err)
	return certificates[0].NotAfter
}

const serveHi = "echo hi > /tmp/index.html; echo serving; exec httpd -f -p 8080 -h /tmp"

func TestAPodOutlastsASleepLongerThanEveryCertificate(t *testing.T) {
	kit.Slow(t, "it waits for real certificates to expire")
	s := shared(t)
	s.Kube("label", "namespace", s.Name, "pod-security.kubernetes.io/enforce=restricted")
	s.Apply(strings.Replace(s.example("devenv.yaml"), "spec:\n", "spec:\n  certificateLifetime: 5m\n", 1))
	s.awaitCluster("mine")
	s.inside("mine", "run", "web", "--image="+devenvimage.ShellImage, "--port=8080", "--expose", "--", "-c", serveHi)
	s.inside("mine", "wait", "pod/web", "--for=condition=Ready", "--timeout=3m")
	const identity = "jsonpath={.metadata.uid} {..containerID} {..restartCount}"
	pod := s.inside("mine", "get", "pod", "web", "-o", identity)

	var requests certificatesv1.CertificateSigningRequestList
	s.Must(yaml.Unmarshal([]byte(s.inside("mine", "get", "csr", "-o", "json")), &requests))
	// Its node's steady traffic is no use of it.
	s.Kube("patch", "devenv", "mine", "--type=merge", "-p", `{"spec":{"sleep":{"after":"3s"}}}`)
	s.AwaitField("devenv/mine", ".status.state", "Asleep")
	s.Kube("patch", "devenv", "mine", "--type=merge", "-p", `{"spec":{"sleep":{"after":"1h"}}}`)
	machine := s.Text(s.Field("devenv/mine", ".status.workers[0].name"))
	s.AwaitField("instance/"+machine, ".status.host.state", "Hibernated")
	s.Eventually(func() error {
		if left := s.Kube("get", "pods", "-o", "name"); left != "" {
			return errors.New(left + " is left")
		}
		return nil
	})
	// That is also well past the time that a node is given before it counts as dead.
	until := s.expiry(s.storedAccess("mine").CertData)
	for _, request := range requests.Items {
		if len(request.Status.Certificate) > 0 && s.expiry(request.Status.Certificate).After(until) {
			until = s.expiry(request.Status.Certificate)
		}
	}
	s.Throughout(max(time.Until(until), time.Minute), s.FieldIs("devenv/mine", ".status.state", "Asleep"))

	s.Contains(s.inside("mine", "logs", "web"), "serving")
	s.Contains(
		s.inside("mine", "exec", "web", "--", "sh", "-c", "for try in $(seq 60); do wget -qO- web:8080 && exit; sleep 1; done"),
		"hi",
	)
	s.awaitCluster("mine")
	if now := s.inside("mine", "get", "pod", "web", "-o", identity); now != pod {
		t.Errorf("the pod was %s, and is %s", pod, now)
	}
	events := s.inside("mine", "get", "events", "-A")
	if strings.Contains(events, "NodeNotReady") || strings.Contains(events, "Killing") {
		t.Errorf("the sleep was noticed:\n%s", events)
	}

	s.inside("mine", "create", "pdb", "web", "--selector=run=web", "--min-available=1")
	s.Kube("patch", "devenv", "mine", "--type=merge", "-p", `{"spec":{"workerReplicas":0,"drainTimeout":"2s"}}`)
	s.AwaitReady("devenv/mine", v1alpha1.ReasonDrainBlocked, "default/web, which a disruption budget protects")
	s.AwaitField("devenv/mine", ".status.pendingDeletion[0].name", machine)
	s.inside("mine", "delete", "pod", "web", "--grace-period=1")
	s.Gone(machine, &v1alpha1.Instance{})
	s.AwaitField("devenv/mine", ".status.pendingDeletion", "")
	s.deleteCluster("mine")
}

func (s space) deleteCluster(env string) {
	s.T.Helper()
	s.Text(s.Run("devenv", "delete", env))
	s.Eventually(func() error {
		left := s.Kube("get", "pods,pvc,secrets,services,instances,networks,subnets", "-l", v1alpha1.LabelDevenv+"="+env, "-o", "name")
		if left != "" {
			return errors.New(left + " is left")
		}
		return nil
	})
}

func TestPodsOnTwoPoolsReachEachOther(t *testing.T) {
	kit.Slow(t, "it boots two emulated workers")
	// Two emulated workers need two cores to themselves. Beside other tests they starve, and starve those.
	s := alone(t)
	s.Object("Devenv", "two", "workerReplicas: 1, gpuReplicas: 1")
	s.awaitCluster("two")
	s.inside("two", "run", "web", "--image="+devenvimage.ShellImage, "--port=8080", "--expose", "--overrides",
		`{"spec":{"nodeSelector":{"dormouse.dev/pool":"gpu"},"tolerations":[{"key":"nvidia.com/gpu","operator":"Exists"}]}}`,
		"--", "-c", serveHi)
	s.inside(
		"two",
		"run",
		"client",
		"--image="+devenvimage.ShellImage,
		"--restart=Never",
		"--",
		"-c",
		"until wget -qO- web:8080 && nc -w 3 kubernetes.default 443 </dev/null; do sleep 1; done",
	)
	s.inside("two", "wait", "pod/client", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=5m")
	s.Contains(s.inside("two", "logs", "client"), "hi")
	s.checkWorkerForAddOns("two")
	s.Contains(s.inside("two", "get", "pod", "client", "-o", "jsonpath={.spec.nodeName}"), "two-worker-")
	s.AwaitText("devenv/two", ".status.gpus[0]", `"ready":true`, `"dormouse.dev/pool":"gpu"`, `"address":"10.114.0.`)
	s.deleteCluster("two")
}

// checkWorkerForAddOns looks at a worker as a network plugin or a VPN would, and serves a host port there.
func (s space) checkWorkerForAddOns(env string) {
	s.T.Helper()
	s.inside(env, "run", "host-port", "--image="+devenvimage.ShellImage, "--override-type=strategic", "--overrides",
		`{"spec":{"containers":[{"name":"host-port","ports":[{"containerPort":8080,"hostPort":8081}]}]}}`, "--", "-c", serveHi)
	s.inside(env, "wait", "pod/host-port", "--for=condition=Ready", "--timeout=3m")
	worker := s.inside(env, "get", "pod", "host-port", "-o", "jsonpath={.status.hostIP}")
	s.inside(env, "run", "add-on", "--image="+devenvimage.ShellImage, "--restart=Never", "--override-type=strategic", "--overrides",
		`{"spec":{"hostNetwork":true,"volumes":[{"name":"host","hostPath":{"path":"/"}}],"containers":[{"name":"add-on",
		"securityContext":{"privileged":true,"runAsUser":0},"volumeMounts":[{"name":"host","mountPath":"/host"}]}]}}`,
		"--", "-ec", `ls /host/etc/cni/net.d /host/opt/cni/bin /dev/net/tun /dev/fuse
		chroot /host /sbin/modprobe -a bridge vxlan nfsv4
		cat /host/etc/resolv.conf /host/run/worker/Corefile
		timeout 20 wget -qO- `+worker+`:8081`)
	s.inside(env, "wait", "pod/add-on", "--for=jsonpath={.status.containerStatuses[0].state.terminated}", "--timeout=3m")
	s.Contains(s.inside(env, "logs", "add-on"), "pods.conflist", "host-local", "nameserver 1.1.1.1", "forward . /etc/resolv.conf", "hi\n")
}

func TestKubectlOutwaitsASlowWake(t *testing.T) {
	kit.Slow(t, "it outwaits kubectl's real timeouts")
	s := shared(t)
	s.Object("Devenv", "slow", `sleep: {after: 1h}, bootstrap: [{manifest: "{apiVersion: v1, kind: ConfigMap, metadata: {name: seeded}}"}]`)
	s.awaitCluster("slow")
	kubeconfig := t.TempDir() + "/kubeconfig"
	s.Must(os.WriteFile(kubeconfig, []byte(s.Text(s.Run("devenv", "kubeconfig", "slow"))), 0o600))
	t.Cleanup(func() {
		// The kubeconfig has started this in the background.
		if pid, err := kit.FindProcess("\x00connect\x00-n\x00" + s.Name + "\x00"); err == nil {
			process, _ := os.FindProcess(pid)
			_ = process.Kill()
		}
	})
	s.sleep("slow")

	// Its pod has nowhere to run for three times as long as kubectl waits for a handshake.
	s.Kube("patch", "devenv", "slow", "--type=merge", "-p", `{"spec":{"ctrlSelector":"late"}}`)
	answer := make(chan string, 1)
	go func() {
		answer <- fmt.Sprint(s.Kubectl(s.Ctx, "", "--kubeconfig", kubeconfig, "get", "configmap", "seeded", "-o", "name"))
	}()
	s.AwaitField("devenv/slow", ".status.state", "Waking")
	s.Throughout(30*time.Second, s.FieldIs("pod/slow-control-0", ".spec.nodeName", ""))
	s.Kube("label", "node", node.Name, v1alpha1.LabelNodeType+"=late")
	s.Contains(<-answer, "configmap/seeded")
}

func TestAClusterInATailnetStaysAwakeUnlessItMaySleep(t *testing.T) {
	kit.Slow(t, "it starts a cluster of its own")
	s := shared(t)
	s.Apply("{apiVersion: v1, kind: Secret, metadata: {name: oauth}, stringData: {client_id: id, client_secret: secret}}")
	const spec = "sleep: {after: 2s}, integrations: {tailscale: {secretRef: {name: oauth}, tailnet: tail1.ts.net, allowSleep: %t}}"
	s.Object("Devenv", "joined", fmt.Sprintf(spec, false))
	// Without the integration, its deletion does not call Tailscale.
	defer s.Kube("patch", "devenv", "joined", "--type=merge", "-p", `{"spec":{"integrations":null}}`)
	s.awaitCluster("joined")
	s.AwaitText("devenv/joined", ".status.why", "integrations.tailscale.allowSleep")
	s.Throughout(5*time.Second, s.FieldIs("devenv/joined", ".status.state", "Running"))

	s.Object("Devenv", "joined", fmt.Sprintf(spec, true))
	s.AwaitField("devenv/joined", ".status.state", "Asleep")
}

func TestCredentialsOpenOnlyTheirOwnCluster(t *testing.T) {
	s := shared(t)
	s.Text(s.Run("devenv", "create", "one"))
	s.Object("Devenv", "other", "ctrlReplicas: 3")
	s.awaitCluster("other")
	s.inside("other", "create", "configmap", "kept")
	s.Kube("delete", "pod", "other-control-0")
	s.Contains(s.inside("other", "get", "configmap", "kept"), "kept")

	own := s.storedAccess("one")
	from := s.client(nil)
	token := strings.TrimSpace(s.inside("one", "create", "token", "default"))
	for _, c := range []struct {
		address   string
		authority []byte
		want      int
	}{
		{"one:443", own.CAData, http.StatusOK},
		{"other:443", s.storedAccess("other").CAData, http.StatusUnauthorized},
		{"kubernetes.default:443", s.Config.CAData, http.StatusUnauthorized},
	} {
		for _, config := range []*rest.Config{
			{BearerToken: token},
			{TLSClientConfig: rest.TLSClientConfig{CertData: own.CertData, KeyData: own.KeyData}},
		} {
			config.ServerName = "kubernetes"
			config.CAData = c.authority
			with := from.HTTP()
			secure, err := rest.TLSConfigFor(config)
			s.Must(err)
			with.Transport.(*http.Transport).TLSClientConfig = secure
			request, _ := http.NewRequestWithContext(s.Ctx, http.MethodGet, "https://"+c.address+"/apis", nil)
			if config.BearerToken != "" {
				request.Header.Set("Authorization", "Bearer "+token)
			}
			response, err := with.Do(request)
			s.Must(err)
			_ = response.Body.Close()
			if response.StatusCode != c.want {
				t.Errorf("%s answers %s", c.address, response.Status)
			}
		}
	}
	said := s.Kube("get", "devenvs,events", "-o", "yaml")
	if strings.Contains(said, "PRIVATE KEY") || strings.Contains(said, "client-key-data") {
		t.Errorf("credentials are in:\n%s", said)
	}

	s.sleep("one")
	s.Kube("delete", "pvc", "one-control-0")
	_, err := s.within("one", "get", "namespaces")
	s.Refused(err, "is gone, and nothing empty is made in its place")
	s.deleteCluster("one")
	s.deleteCluster("other")
}

// It changes the chart's values, so it runs alone.
func TestAnUpgradeKeepsTheData(t *testing.T) {
	kit.Slow(t, "it builds a second release of Kubernetes")
	s := alone(t)
	var releases []string
	for _, minor := range []string{programs.KubernetesMinor, "1.33"} {
		built, version, err := devenvimage.ControlPlane(s.Ctx, io.Discard, minor)
		s.Must(err)
		reference := "dormouse.invalid/kubernetes:" + version
		releases = append(releases, fmt.Sprintf("{version: %s, image: %q, workerImage: 'host:worker-%[1]s'}", version, reference))
		if minor != programs.KubernetesMinor {
			tag, err := name.NewTag(reference)
			s.Must(errors.Join(err, node.LoadImages(s.Ctx, cluster.Dir, image.Named{tag: built})))
		}
	}
	self := s.Kube("get", "-n", kit.System, "deployment/dormouse-controller", "-o", "jsonpath={..image}")
	offer := s.Command(s.Ctx, s.Dormouse, "install", "--image="+self, "-f", "-")
	offer.Stdin = bytes.NewBufferString("devenvs: {hosted: {versions: [" + strings.Join(releases, ", ") + "]}}")
	s.Text(kit.Output(offer))

	s.Object("Devenv", "old", "k8sVersion: v1.20")
	s.AwaitReady("devenv/old", v1alpha1.ReasonUnknownVersion, "set k8sVersion to one of v1.34")
	s.Object("Devenv", "old", "k8sVersion: v1.33")
	s.AwaitReady("devenv/old", v1alpha1.ReasonAvailable, "v1.33")
	s.inside("old", "create", "configmap", "kept")
	refuse := func(version string) {
		s.Refused(kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML("Devenv", "old", "k8sVersion: "+version)),
			"neither downgraded nor upgraded past a minor version")
	}
	refuse("v1.35")
	s.Object("Devenv", "old", "k8sVersion: v1.34")
	s.AwaitReady("devenv/old", v1alpha1.ReasonAvailable, "v1.34")
	s.Contains(s.inside("old", "version"), "Server Version: v1.34")
	s.Contains(s.inside("old", "get", "configmap", "kept"), "kept")
	refuse("v1.33")
	refuse("v1.34.0")

	// Made again without its status, it still knows what wrote its data.
	s.AwaitText("persistentvolumeclaim/old-control-0", ".metadata.labels", "v1.34")
	s.Kube("delete", "devenv", "old", "--cascade=orphan")
	s.Object("Devenv", "old", "k8sVersion: v1.33")
	s.AwaitReady("devenv/old", v1alpha1.ReasonUnknownVersion, "its data is of v1.34")
	s.Contains(s.inside("old", "get", "configmap", "kept"), "kept")
}
