// Package runtimev1 is the gRPC API between a host's agent and its hypervisor. runtime.proto
// describes it, and the package conformance tests an implementation.
package runtimev1

//go:generate go run ../../../hack/protogen ../../../tools/protoc-gen.mod ../.. runtime/v1/runtime.proto

// DeviceID returns how InstanceStatus.Devices and DetachRequest name the interface.
func (x *NetworkInterface) DeviceID() string { return x.GetNetwork().GetId() + "/" + x.GetAddress() }
