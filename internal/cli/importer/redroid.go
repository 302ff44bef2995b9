package importer

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func convertRedroid(original *unstructured.Unstructured) (result Result, err error) {
	convert := map[string]func(*unstructured.Unstructured, *Result){
		"RedroidInstance": convertDevice,
		"RedroidTask":     convertTask,
	}[original.GetKind()]
	if convert == nil {
		return result, noCounterpart(original.GetKind(), "")
	}
	if status := at(original.Object, "status"); status["woken"] != nil || status["suspended"] != nil {
		result.warn("status.woken and status.suspended are dropped; repeat them with dormouse wake or dormouse suspend")
	}
	moveToDormouse(original, &result)
	if spec := at(original.Object, "spec"); spec != nil {
		dropEmpty(spec)
		convert(original, &result)
	}
	return result, nil
}

func convertDevice(device *unstructured.Unstructured, result *Result) {
	spec := at(device.Object, "spec")
	dropEmpty(at(spec, "network", "proxy"))
	result.warn(fmt.Sprintf(
		"its Service is called %s, and no longer redroid-instance-%[1]s; only its own namespace may connect, unless allowFrom says more",
		device.GetName()))
	switch spec["gpuMode"] {
	case nil:
		result.warn("gpuMode now defaults to guest, which renders in software; set gpuMode: host to use a GPU")
	case "none":
		spec["gpuMode"] = "guest"
		result.warn("gpuMode: none, which the image does not know, becomes guest, which renders in software")
	}
	if spec["kmsgToolsImage"] != nil {
		delete(spec, "kmsgToolsImage")
		result.warn("kmsgToolsImage is dropped; Dormouse's own image does that job")
	}
	if kind := at(spec, "service")["type"]; kind == "NodePort" || kind == "LoadBalancer" {
		spec["allowFrom"] = []any{object{"cidr": "10.0.0.0/8"}, object{"cidr": "172.16.0.0/12"}, object{"cidr": "192.168.0.0/16"}}
		result.warn("adb has no password, so allowFrom now limits its Service to private addresses; narrow that to your own")
	} else {
		delete(at(spec, "service"), "nodePort")
	}
}

func convertTask(task *unstructured.Unstructured, result *Result) {
	spec := at(task.Object, "spec")
	switch wakes, suspends := spec["wakeInstance"] == true, spec["suspendInstance"] == true; {
	case spec["schedule"] != nil && (wakes || suspends):
		result.warn("wakeInstance and suspendInstance now hold for scheduled runs too")
	case suspends:
	case wakes:
		result.warn("its tools now use the device itself, and not a second Android on the same data")
	default:
		result.warn(
			"its tools now use the device itself, and not a second Android on the same data; " +
				"a suspended device needs wakeInstance or suspendInstance")
	}
	if spec["schedule"] == nil {
		result.warn("it will run once when this is applied, even if the original's has run")
		if spec["suspend"] == true {
			result.warn("suspend now keeps a task with no schedule from starting")
		}
	}
	if spec["parallelism"] != nil {
		result.warn("parallelism now takes effect")
	}

	// In the original, tools ran in the same pod as Android, and many are configured to reach it on localhost.
	spec["localADB"] = true
	result.warn("localADB keeps its device at 127.0.0.1:5555, and adb lists it twice; remove that if its tools use $ADB_ADDRESS")

	tools := objects(spec["integrations"])
	for _, tool := range tools {
		dropEmpty(tool)
		if tool["imagePullPolicy"] == nil {
			tool["imagePullPolicy"] = "Always"
		}
		// The original ran adb connect before every tool.
		if tool["command"] != nil {
			tool["adbConnect"] = true
		} else {
			result.warn(fmt.Sprintf(
				"the tool %v has no command, so it runs its image's entrypoint and must run adb connect $ADB_ADDRESS itself",
				tool["name"]))
		}
	}
	if slices.ContainsFunc(append(tools, objects(spec["instances"])...), func(holder object) bool {
		return slices.ContainsFunc(objects(holder["volumeMounts"]), func(mount object) bool { return mount["name"] == "data-diff" })
	}) {
		result.warn(
			"a mount of data-diff now shows only the device's own folder, so drop the index from paths; " +
				"it is writable only with suspendInstance and android: None")
	}
}
