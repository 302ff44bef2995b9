package importer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// sphericKinds maps Spheric's kinds to Dormouse's. It includes the names that they had before Spheric renamed them.
var sphericKinds = map[string]string{
	"Instance":     "Instance",
	"Machine":      "Instance",
	"InstanceType": "InstanceType",
	"MachineClass": "InstanceType",
	"Fleet":        "Fleet",
	"MachinePool":  "Fleet",
	"Disk":         "Disk",
	"Volume":       "Disk",
	"DiskType":     "DiskType",
	"VolumeClass":  "DiskType",
	"Network":      "Network",
	"Subnet":       "Subnet",
}

// withoutCounterpart has advice for each of Spheric's kinds that cannot be converted.
var withoutCounterpart = map[string]string{
	"NetworkInterface": "list it in its Instance's networkInterfaces, with a subnetRef",
	"Prefix":           "put its range in a Subnet's cidrs",
	"VirtualIP":        "list the Instance's ports, which its Service then offers",
	"LoadBalancer":     "list each Instance's ports, which its Service then offers",
	"NATGateway":       "set outbound: true on the Network",
	"NetworkPolicy":    "Networks are kept apart, and an Instance's allowFrom says who reaches its ports",
	"VolumePool":       "Disks live on Fleets, and a DiskType's fleetSelector says on which",
	"Bucket":           "there is no object storage; run one as an Application",
	"BucketClass":      "there is no object storage; run one as an Application",
	"BucketPool":       "there is no object storage; run one as an Application",
}

func convertSpheric(original *unstructured.Unstructured) (result Result, err error) {
	was := original.GetKind()
	kind := sphericKinds[was]
	if was == "ResourceQuota" {
		return convertQuota(original), nil
	} else if kind == "" {
		return result, noCounterpart(was, strings.TrimSuffix(": "+withoutCounterpart[was], ": "))
	}
	moveToDormouse(original, &result)
	original.SetKind(kind)
	spec := at(original.Object, "spec")
	dropEmpty(spec)
	switch kind {
	case "Instance":
		err = convertInstance(spec, &result)
	case "Disk":
		convertDisk(spec, "spec", &result)
	case "InstanceType":
		delete(original.Object, "class")
		result.dropOthers(at(original.Object, "capabilities"), "capabilities", "a type gives only CPUs and memory", "cpu", "memory")
	case "DiskType":
		result.drop(original.Object, "", "a disk is as fast as its host's; choose hosts with fleetSelector", "capabilities")
	case "Fleet":
		result.warn("it stays Pending until dormouse agent runs with --fleet " + original.GetName())
	case "Network":
		result.dropOthers(spec, "spec", "Networks are not peered")
	}
	return result, err
}

func rename(in object, names map[string]string) {
	for was, is := range names {
		if value, ok := in[was]; ok {
			delete(in, was)
			in[is] = value
		}
	}
}

// drop removes the named fields from an object, and adds a warning for each. path is the object's place in the
// manifest.
func (r *Result) drop(from object, path, why string, names ...string) {
	for _, name := range names {
		if _, ok := from[name]; ok {
			delete(from, name)
			r.warn(strings.TrimPrefix(path+"."+name, ".") + " is dropped: " + why)
		}
	}
}

func (r *Result) dropOthers(from object, path, why string, kept ...string) {
	r.drop(
		from,
		path,
		why,
		slices.DeleteFunc(slices.Sorted(maps.Keys(from)), func(name string) bool { return slices.Contains(kept, name) })...,
	)
}

func convertInstance(spec object, result *Result) error {
	rename(spec, map[string]string{
		"machineClassRef":     "instanceTypeRef",
		"machinePoolRef":      "fleetRef",
		"machinePoolSelector": "fleetSelector",
		"volumes":             "disks",
		"imagePullSecretRef":  "imagePullSecret",
	})
	if spec["efiVars"] != nil {
		spec["firmware"] = "UEFI"
	}
	for _, disk := range objects(spec["disks"]) {
		dropEmpty(disk)
		rename(disk, map[string]string{"volumeRef": "diskRef"})
		rename(at(disk, "ephemeral"), map[string]string{"volumeTemplate": "diskTemplate"})
		path := fmt.Sprintf("spec.disks[%v]", disk["name"])
		result.drop(disk, path, "disks keep their order", "priority")
		convertDisk(at(disk, "ephemeral", "diskTemplate", "spec"), path+".ephemeral.diskTemplate.spec", result)
	}
	if spec["image"] != nil && spec["disks"] != nil {
		result.warn(
			"image now makes a root disk of its own, and the listed disks come besides it; to boot from the first of them, remove image")
	}
	if spec["ignitionRef"] != nil {
		result.warn("Ignition reads JSON alone, so its Secret must hold that")
	}
	for _, nic := range objects(spec["networkInterfaces"]) {
		dropEmpty(nic)
		path := fmt.Sprintf("spec.networkInterfaces[%v]", nic["name"])
		if nic["networkInterfaceRef"] != nil || nic["ephemeral"] != nil {
			return fmt.Errorf("%s: a NetworkInterface has no counterpart in Dormouse; make a Subnet, and name it in subnetRef", path)
		}
		if strings.Contains(fmt.Sprint(nic["ipFamilies"]), "IPv6") {
			result.warn(path + " gets no IPv6 address")
		}
		delete(nic, "ipFamilies")
		result.drop(nic, path, "its Service offers what spec.ports lists", "accessIPFamilies", "accessIPs")
	}
	return nil
}

func convertDisk(spec object, path string, result *Result) {
	rename(spec, map[string]string{"volumeClassRef": "typeRef"})
	result.drop(spec, path, "the Instance that lists a Disk claims it", "instanceRef", "claimRef", "unclaimable")
	result.drop(spec, path, "a Disk goes where its first Instance does, or to fleetRef",
		"volumePoolRef", "volumePoolSelector", "tolerations")
	result.drop(spec, path, "a Disk starts empty; fill it with dormouse disk import", "image", "imagePullSecretRef")
	result.drop(spec, path, "Disks are not encrypted; encrypt the host's drive", "encryption")
	result.dropOthers(at(spec, "resources"), path+".resources", "a disk is as fast as its host's", "storage")
}

// convertQuota converts Spheric's ResourceQuota to a core v1 ResourceQuota, with the keys that Dormouse's controller
// enforces.
func convertQuota(quota *unstructured.Unstructured) (result Result) {
	moveToDormouse(quota, &result)
	quota.SetAPIVersion("v1")
	cpu := string(v1alpha1.QuotaCPU)
	memory := string(v1alpha1.QuotaMemory)
	storage := string(v1alpha1.QuotaStorage)
	hard := at(quota.Object, "spec", "hard")
	rename(hard, map[string]string{"requests.cpu": cpu, "requests.memory": memory, "requests.storage": storage})
	result.dropOthers(hard, "spec.hard", "only CPUs, memory and storage are capped", cpu, memory, storage)
	result.dropOthers(at(quota.Object, "spec"), "spec", "it holds for all of the namespace's machines", "hard")
	result.warn("a machine that is asleep or off now counts only for its storage")
	return result
}
