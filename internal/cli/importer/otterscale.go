package importer

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func convertOtterScale(app *unstructured.Unstructured) (result Result, err error) {
	if app.GetKind() != "Application" {
		return result, noCounterpart(app.GetKind(), "")
	}
	moveToDormouse(app, &result)
	spec := at(app.Object, "spec")
	if spec["deployment"] != nil && spec["deploymentConfig"] == nil {
		convertFlatSpec(app, &result)
	}
	if config := at(spec, "deploymentConfig"); config != nil {
		convertService(config, &result)
		warnAboutPVC(config, &result)
	}
	if spec["job"] != nil {
		result.warn(
			"its Job will run once when this is applied, even if the original's has run; " +
				"a later edit is reported unless jobUpdatePolicy is Rerun")
	}
	return result, nil
}

// convertFlatSpec converts the form of the spec from before March 2026, in which users mounted the PVC themselves.
func convertFlatSpec(app *unstructured.Unstructured, result *Result) {
	spec := at(app.Object, "spec")
	config := object{}
	for _, name := range []string{"deployment", "service"} {
		if spec[name] != nil {
			config[name] = spec[name]
		}
		delete(spec, name)
	}
	spec["deploymentConfig"] = config
	if claimSpec := spec["persistentVolumeClaim"]; claimSpec != nil {
		claim := &unstructured.Unstructured{Object: object{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": claimSpec}}
		claim.SetName(app.GetName())
		claim.SetNamespace(app.GetNamespace())
		result.Objects = append(result.Objects, claim)
		result.warn(
			"spec.persistentVolumeClaim has no mountPath in this older form, so it becomes a PersistentVolumeClaim of its own, " +
				"mounted as the template says")
	}
	delete(spec, "persistentVolumeClaim")
}

func convertService(config object, result *Result) {
	service := at(config, "service")
	if service == nil {
		return
	}
	if ports, _ := service["ports"].([]any); len(ports) == 0 || service["type"] == "ExternalName" {
		delete(config, "service")
		result.warn("the service is dropped: an Application's has ports and leads to its own pods; write this one as a plain Service")
		return
	}
	if service["externalIPs"] != nil {
		result.warn("service.externalIPs is dropped, since it can take over others' traffic; use the type LoadBalancer")
	}
	if addresses, _ := service["clusterIPs"].([]any); len(addresses) > 0 && service["clusterIP"] == nil {
		service["clusterIP"] = addresses[0]
	}
	for _, name := range []string{"externalIPs", "externalName", "clusterIPs"} {
		delete(service, name)
	}
	if len(at(service, "selector")) == 0 {
		result.warn("the service has no selector, and will now select this Application's pods")
	}
}

func warnAboutPVC(config object, result *Result) {
	claim := at(config, "persistentVolumeClaim")
	if claim == nil {
		return
	}
	result.warn(
		"its claim will outlive the Application and any edit that drops it; set claimRetentionPolicy: Delete to have it deleted as before")
	modes, _, _ := unstructured.NestedStringSlice(claim, "accessModes")
	if len(at(config, "deployment", "strategy")) == 0 &&
		!slices.Contains(modes, "ReadWriteMany") &&
		!slices.Contains(modes, "ReadOnlyMany") {
		result.warn(
			"updates will stop the old pod before they start the new, as only one node can mount the claim; " +
				"set deployment.strategy to choose otherwise")
	}
	if at(config, "deployment", "template", "spec")["initContainers"] != nil {
		result.warn("init containers will also have the claim mounted")
	}
}
