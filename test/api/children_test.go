//go:build linux

package api

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	volume    = "storage: {mountPath: /data, size: 1Gi}"
	container = ".spec.template.spec.containers[0]"
)

func TestShortFormExpands(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web, port: 8080, env: [{name: A, value: b}], service: {annotations: {team: shop}, ports: [{port: 80}]}")
	app := s.Await("web", func(app *v1alpha1.Application) bool { return app.Status.Address != "" })
	s.AwaitField("deployment/web", container+".env[0].value", "b")
	s.AwaitField("deployment/web", `.metadata.labels.app\.kubernetes\.io/managed-by`, "dormouse")
	s.AwaitField("deployment/web", ".metadata.ownerReferences[0].uid", string(app.UID))
	s.AwaitField("service/web", ".spec.selector", `{"dormouse.dev/application":"web"}`)
	s.AwaitField("service/web", ".spec.ports[0].targetPort", "8080")
	s.AwaitField("service/web", ".metadata.annotations.team", "shop")
	s.Contains(s.Kube("get", "apps"), "TYPE", "STATE", "READY", "Deployment", "web."+s.Name+":80")

	s.Kube("delete", "app", "web")
	s.Gone("web", &appsv1.Deployment{})
	s.Gone("web", &corev1.Service{})
}

func TestAChangeOfTypeRemovesOnlyOurChildren(t *testing.T) {
	s := shared(t)
	s.App("work", "image: web, port: 80, sleep: {}, "+volume)
	s.AwaitField("service/work-direct", ".spec.clusterIP", "None")
	claim := s.Text(s.Field("persistentvolumeclaim/work", ".metadata.uid"))
	// A copy that somebody made has all of our marks but the UID.
	var copied appsv1.Deployment
	s.Must(s.Get(s.Ctx, s.Key("work"), &copied))
	copied.Name = "copy"
	copied.UID = ""
	copied.ResourceVersion = ""
	copied.OwnerReferences = nil
	copied.Spec.Replicas = new(int32(0))
	s.Must(s.Create(s.Ctx, &copied))

	s.App("work", cronJob+", "+volume)
	s.AwaitReason("work", v1alpha1.ConditionReady, v1alpha1.ReasonScheduled)
	s.AwaitField("cronjob/work", ".spec.jobTemplate"+container+".volumeMounts[0].mountPath", "/data")
	s.Gone("work", &appsv1.Deployment{})
	s.Gone("work", &corev1.Service{})
	s.Gone("work-direct", &corev1.Service{})
	s.Gone("application-work", &v1alpha1.WakeRoute{})

	s.App("work", job)
	s.Gone("work", &batchv1.CronJob{})
	s.AwaitField("application/work", ".status.retainedClaimRef.name", "work")
	s.AwaitField("job/work", ".status.active", "1")

	s.App("work", "image: web, replicas: 0")
	s.Gone("work", &batchv1.Job{})
	s.Eventually(func() error {
		if left := s.Kube("get", "pods", "-l", "job-name", "-o", "name"); left != "" {
			return errors.New("the Job's pod was orphaned")
		}
		return nil
	})
	s.AwaitField("deployment/copy", ".metadata.uid", string(copied.UID))
	s.AwaitField("persistentvolumeclaim/work", ".metadata.uid", claim)
}

func TestABadEditDeletesNothing(t *testing.T) {
	s := shared(t)
	s.App("work", "image: web, claimRetentionPolicy: Delete, "+volume)
	s.AwaitField("application/work", ".status.persistentVolumeClaimRef.name", "work")
	s.App("work", "claimRetentionPolicy: Delete, "+strings.Replace(cronJob, "0 2", "61 2", 1))
	s.AwaitReason("work", v1alpha1.ConditionStalled, v1alpha1.ReasonInvalidSchedule)
	s.Must(s.FieldIs("deployment/work", ".metadata.deletionTimestamp", "")())
	s.Must(s.FieldIs("persistentvolumeclaim/work", ".metadata.deletionTimestamp", "")())
}

func TestARefusedEditDoesNotStopSleepAndWake(t *testing.T) {
	s := shared(t)
	s.App("web", sleeper)
	entrance(s, "web", 0)
	s.App("web", "resources: {requests: {cpu: 2}, limits: {cpu: 1}}, "+sleeper)
	s.AwaitReason("web", v1alpha1.ConditionStalled, v1alpha1.ReasonChildRefused)
	s.Text(s.Run("sleep", "web"))
	held := newCaller(s).send(entrance(s, "web", 0), "hi")
	runEcho(s, "web")
	s.Text(held.answer())
}

func TestStrangersAreLeftAlone(t *testing.T) {
	s := shared(t)
	s.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {theirs: "yes"}, ports: [{port: 1}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: web}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}}`)
	version := s.Text(s.Field("service/web", ".metadata.resourceVersion"))
	s.App("web", "image: web, claimRetentionPolicy: Delete")
	s.AwaitField("application/web", ".status.deploymentRef.name", "web")

	s.App("web", "image: web, port: 80, sleep: {}")
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), "Service web already exists",
		"dormouse.dev/owner=Application/web")
	s.AwaitField("wakeroute/application-web", ".status.conditions[0].status", "True")
	s.Must(s.FieldIs("service/web", ".metadata.resourceVersion", version)())
	slices := s.Kube("get", "endpointslices", "-l", "endpointslice.kubernetes.io/managed-by=dormouse.dev", "-o", "name")
	if slices != "" {
		t.Errorf("a slice of ours takes the stranger's traffic: %s", slices)
	}

	// Our own children go by the name alone, so a stranger's claim must not get mounted.
	s.App("web", "image: web, "+volume)
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken), "PersistentVolumeClaim web")
	s.Must(s.FieldIs("deployment/web", ".spec.template.spec.volumes", "")())

	s.Kube("annotate", "pvc", "web", "dormouse.dev/owner=Application/web")
	s.App("web", "image: web:2, "+volume)
	s.AwaitField("deployment/web", ".spec.template.spec.volumes[0].persistentVolumeClaim.claimName", "web")
	s.AwaitField("persistentvolumeclaim/web", ".spec.resources.requests.storage", "5Gi")
}

func TestChildrenAreRepairedAndOthersFieldsKept(t *testing.T) {
	s := shared(t)
	ports := "service: {type: NodePort, ports: [{port: 53}, {port: 53, protocol: UDP}]}"
	s.App("web", "image: web, env: [{name: A, value: a}, {name: B, value: b}], "+ports)
	app := s.Await("web", func(app *v1alpha1.Application) bool { return app.Status.Address != "" })
	nodePorts := s.Text(s.Field("service/web", ".spec.ports[*].nodePort"))
	uid := s.Text(s.Field("service/web", ".metadata.uid"))

	s.Kube("rollout", "restart", "deployment/web")
	s.Kube("set", "image", "deployment/web", "app=tampered")
	s.AwaitField("deployment/web", container+".image", "web")
	s.Kube("patch", "service/web", "--type=merge", "-p", `{"metadata":{"ownerReferences":null,"labels":null}}`)
	s.AwaitField("service/web", ".metadata.ownerReferences[0].uid", string(app.UID))

	s.App("web", "image: web, env: [{name: B, value: b}], "+volume+", "+strings.Replace(ports, "type:", "labels: {a: b}, type:", 1))
	s.AwaitField("deployment/web", container+".env[*].name", "B")
	s.AwaitField("deployment/web", ".spec.strategy", `{"type":"Recreate"}`)
	s.AwaitField("service/web", ".metadata.labels.a", "b")
	s.AwaitField("service/web", ".spec.ports[*].nodePort", nodePorts)
	s.AwaitField("service/web", ".metadata.uid", uid)
	s.Contains(s.Text(s.Field("deployment/web", ".spec.template.metadata.annotations")), "restartedAt")
}

func TestARestoredApplicationTakesBackItsChildren(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web, "+volume)
	s.AwaitField("application/web", ".status.deploymentRef.name", "web")
	deployment := s.Text(s.Field("deployment/web", ".metadata.uid"))
	s.Kube("delete", "app", "web", "--cascade=orphan")

	s.App("web", "image: web, "+volume)
	app := s.Await("web", func(app *v1alpha1.Application) bool { return app.Status.PersistentVolumeClaimRef != nil })
	s.AwaitField("deployment/web", ".metadata.ownerReferences[0].uid", string(app.UID))
	s.AwaitField("deployment/web", ".metadata.uid", deployment)
}

// The controller may see a child lose its reference before it sees the owner go.
func TestChildrenThatAreOrphanedStay(t *testing.T) {
	s := shared(t)
	const count = 12
	for i := range count {
		s.App(fmt.Sprint("web-", i), "image: web, port: 80, replicas: 0")
	}
	for i := range count {
		s.AwaitField(fmt.Sprint("application/web-", i), ".status.serviceRef.name", fmt.Sprint("web-", i))
	}
	children := func() string {
		return s.Kube("get", "deployments,services", "-o", "jsonpath={.items[*].metadata.uid}{.items[*].metadata.ownerReferences}")
	}
	uids := s.Kube("get", "deployments,services", "-o", "jsonpath={.items[*].metadata.uid}")
	s.Kube("delete", "apps", "--all", "--cascade=orphan")
	if left := children(); left != uids {
		t.Errorf("the children are %s, want %s with no owner", left, uids)
	}
}

func TestClaimRetention(t *testing.T) {
	s := shared(t)
	s.App("kept",
		`deploymentConfig: {mountPath: /data, persistentVolumeClaim: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}},
		deployment: {replicas: 2, template: {spec: {initContainers: [{name: init, image: web}],
			containers: [{name: main, image: web, volumeMounts: [{name: kept, mountPath: /old, subPath: part}]}]}}}}`)
	s.AwaitField("deployment/kept", ".spec.template.spec.initContainers[0].volumeMounts[0].mountPath", "/data")
	s.AwaitField("deployment/kept", container+".volumeMounts", `[{"mountPath":"/data","name":"kept","subPath":"part"}]`)
	s.Eventually(func() error {
		if !strings.Contains(s.Kube("get", "events", "--field-selector=type=Warning"), "only one node can mount") {
			return errors.New("no warning about two replicas on one claim")
		}
		return nil
	})
	s.Kube(
		"patch",
		"app/kept",
		"--type=merge",
		"-p",
		`{"spec":{"deploymentConfig":{"persistentVolumeClaim":{"accessModes":["ReadWriteMany"]}}}}`,
	)
	s.Contains(s.AwaitReason("kept", v1alpha1.ConditionStalled, v1alpha1.ReasonClaimImmutable), "accessModes")
	s.Kube("delete", "app", "kept", "--cascade=foreground")
	s.Must(s.FieldIs("persistentvolumeclaim/kept", ".metadata.deletionTimestamp", "")())

	for _, name := range []string{"edited", "deleted"} {
		s.App(name, "image: web, replicas: 0, "+volume)
		s.AwaitField("application/"+name, ".status.persistentVolumeClaimRef.name", name)
	}
	s.App("edited", "image: web, replicas: 0, claimRetentionPolicy: Delete")
	s.Gone("edited", &corev1.PersistentVolumeClaim{})
	s.App("deleted", "image: web, replicas: 0, claimRetentionPolicy: Delete, "+volume)
	s.AwaitField("persistentvolumeclaim/deleted", ".metadata.ownerReferences[0].name", "deleted")
	s.Kube("delete", "app", "deleted")
	s.Gone("deleted", &corev1.PersistentVolumeClaim{})
}

func TestReplicasBesideAnAutoscaler(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web, port: 80, replicas: 2, sleep: {after: 1h}")
	s.AwaitField("deployment/web", ".spec.replicas", "2")
	s.Kube("scale", "deployment/web", "--replicas=1")
	s.AwaitField("deployment/web", ".spec.replicas", "2")

	s.Kube("autoscale", "deployment/web", "--min=4", "--max=6")
	s.AwaitField("deployment/web", ".spec.replicas", "4")
	s.App("web", "image: web:2, port: 80, replicas: 2, sleep: {after: 1h}")
	s.AwaitField("deployment/web", container+".image", "web:2")
	s.Throughout(time.Second, s.FieldIs("deployment/web", ".spec.replicas", "4"))

	s.Text(s.Run("sleep", "web"))
	s.Throughout(time.Second, s.FieldIs("deployment/web", ".spec.replicas", "0"))
	s.AwaitField("application/web", ".status.scaledDown.replicas", "4")
	s.Text(s.Run("wake", "web", "--wait=false"))
	s.AwaitState("web", v1alpha1.StateWaking)
	s.Must(s.FieldIs("deployment/web", ".spec.replicas", "4")())
}

func TestAnUnreadableChildIsUnknown(t *testing.T) {
	s := alone(t)
	const rule, all = "/rules/1/verbs", `["get","list","watch","create","patch","delete"]`
	grant := func(verbs string) {
		_, err := s.Kubectl(context.WithoutCancel(s.Ctx), "", "patch", "clusterrole", "dormouse-workloads", "--type=json", "-p",
			`[{"op":"test","path":"/rules/1/resources/0","value":"services"},{"op":"replace","path":"`+rule+`","value":`+verbs+`}]`)
		s.Must(err)
	}
	grant(strings.Replace(all, `"get",`, "", 1))
	defer grant(all)
	s.Apply("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 1}]}}")
	s.Kube("annotate", "service/web", "dormouse.dev/owner=Application/web")
	s.App("web", "image: web, port: 80")
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionReady, v1alpha1.ReasonObservationError), "reading Service web")
	s.AwaitField("application/web", `.status.conditions[?(@.reason=="ObservationError")].status`, "Unknown Unknown")
}
