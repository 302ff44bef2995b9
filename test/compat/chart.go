//go:build linux

package main

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"dormouse.dev/dormouse/deploy"
)

func chartValues() (surface, error) {
	var document yaml.Node
	text, err := deploy.Files.ReadFile(deploy.ChartDir + "/values.yaml")
	if err := errors.Join(err, yaml.Unmarshal(text, &document)); err != nil {
		return nil, fmt.Errorf("reading the chart's values: %w", err)
	}
	found := surface{}
	found.addValues("", document.Content[0])
	return found, nil
}

func (s surface) addValues(prefix string, mapping *yaml.Node) {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		path := prefix + mapping.Content[i].Value
		value := mapping.Content[i+1]
		s[path] = value.ShortTag()[len("!!"):]
		s.addValues(path+".", value)
	}
}
