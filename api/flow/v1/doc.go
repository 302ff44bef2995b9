// Package flowv1 is the gRPC API between the flow modules of a namespace. module.proto describes it.
package flowv1

//go:generate go run ../../../hack/protogen ../../../tools/protoc-gen.mod ../.. flow/v1/module.proto
