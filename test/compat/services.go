//go:build linux

package main

import (
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	_ "dormouse.dev/dormouse/api/flow/v1"    // The import registers its file.
	_ "dormouse.dev/dormouse/api/runtime/v1" // The import registers its file.
)

func services() (surface, error) {
	found := surface{}
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		if file.Package().Parent().Parent() != "dormouse" {
			return true
		}
		found.addMessages(file.Messages())
		found.addEnums(file.Enums())
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for i := range methods.Len() {
				method := methods.Get(i)
				input := messageName(method.Input(), method.IsStreamingClient())
				output := messageName(method.Output(), method.IsStreamingServer())
				found[string(method.FullName())] = fmt.Sprintf("(%s) %s", input, output)
			}
		}
		return true
	})
	return found, nil
}

func messageName(message protoreflect.MessageDescriptor, streamed bool) string {
	if streamed {
		return "stream " + string(message.FullName())
	}
	return string(message.FullName())
}

func (s surface) addMessages(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		message := messages.Get(i)
		s[string(message.FullName())] = "message"
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			kind := field.Kind().String()
			if field.Message() != nil {
				kind = string(field.Message().FullName())
			} else if field.Enum() != nil {
				kind = string(field.Enum().FullName())
			}
			if choice := field.ContainingOneof(); choice != nil {
				kind += " in " + string(choice.Name())
			}
			s[string(field.FullName())] = fmt.Sprint(field.Number(), " ", field.Cardinality(), " ", kind)
		}
		s.addMessages(message.Messages())
		s.addEnums(message.Enums())
	}
}

func (s surface) addEnums(enums protoreflect.EnumDescriptors) {
	for i := range enums.Len() {
		values := enums.Get(i).Values()
		for i := range values.Len() {
			s[string(values.Get(i).FullName())] = fmt.Sprint(values.Get(i).Number())
		}
	}
}
