package manifest

import "k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

// Tiny Systems exports JSON without apiVersion or kind. Read gives it this group and one of these kinds, so that the
// importer can treat it like any other manifest.
const (
	TinyGroup       = "operator.tinysystems.io"
	TinyProjectFile = "ProjectFile"
	TinyElement     = "Element"
)

// setTinySystemsKind sets apiVersion and kind if object is part of a Tiny Systems export.
func setTinySystemsKind(object *unstructured.Unstructured) {
	kind, _, _ := unstructured.NestedString(object.Object, "type")
	switch {
	case object.GetKind() != "" || object.GetAPIVersion() != "":
		return
	case object.Object["elements"] != nil || object.Object["tinyFlows"] != nil:
		object.SetKind(TinyProjectFile)
	case kind == "tinyNode" || kind == "tinyEdge":
		object.SetKind(TinyElement)
	default:
		return
	}
	object.SetAPIVersion(TinyGroup + "/v1alpha1")
}

// isNodeRED recognises a node, or a tab, of Node-RED's export.
func isNodeRED(object *unstructured.Unstructured) bool {
	fields := object.Object
	return object.GetKind() == "" &&
		fields["id"] != nil &&
		(fields["wires"] != nil || fields["z"] != nil || fields["type"] == "tab" || fields["type"] == "subflow")
}
