package manifest

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// MaxExpansion is how many bytes aliases may add to one file. A few kilobytes of them can otherwise stand for gigabytes.
const MaxExpansion = 16 << 20

// nodeCost is what any value adds besides its text, since empty ones take memory too.
const nodeCost = 16

// mayNotBeText matches the keys that YAML 1.1, which kubectl reads, could take for a boolean or a number.
var mayNotBeText = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|[-+.]?[0-9][-+._0-9a-fxo]*)$`)

// survey looks at a YAML document as it was written, before anything in it is expanded or converted.
type survey struct {
	firstLine int
	// sizes has the expanded size of each anchored value that has been passed.
	sizes map[*yamlnode.Node]int
	// budget is how many more bytes the file's aliases may add.
	budget *int
	// misread has a message for each key that the conversion to JSON changes.
	misread []string
}

// survey subtracts the size of the part's expanded aliases from budget, and fails if that is used up.
func (p part) survey(budget *int) (misread []string, err error) {
	var root yamlnode.Node
	if err := yamlnode.Unmarshal(p.text, &root); err != nil {
		// The conversion to JSON gives a better message for a syntax error, so leave the error to it. But do not let it
		// expand aliases that have not been measured.
		if bytes.Contains(p.text, []byte("&")) && bytes.Contains(p.text, []byte("*")) {
			return nil, p.explain(err, func(text []byte) error { return yamlnode.Unmarshal(text, &root) })
		}
		return nil, nil
	}
	s := survey{firstLine: p.line, sizes: map[*yamlnode.Node]int{}, budget: budget}
	s.measure(&root)
	if *budget < 0 {
		return nil, fmt.Errorf("its aliases stand for more than %d MiB; repeat less, or split the file", MaxExpansion>>20)
	}
	return s.misread, nil
}

// measure returns the size of node with its aliases expanded. It stops once the budget is used up.
func (s *survey) measure(node *yamlnode.Node) int {
	if *s.budget < 0 {
		return 0
	}
	if node.Kind == yamlnode.AliasNode {
		*s.budget -= s.sizes[node.Alias]
		return s.sizes[node.Alias]
	}
	size := nodeCost + len(node.Value)
	for i, child := range node.Content {
		if node.Kind == yamlnode.MappingNode && i%2 == 0 {
			s.checkKey(child)
		}
		size += s.measure(child)
	}
	if node.Anchor != "" {
		s.sizes[node] = size
	}
	return size
}

func (s *survey) checkKey(key *yamlnode.Node) {
	if key.Kind != yamlnode.ScalarNode || key.Style != 0 || !mayNotBeText.MatchString(key.Value) {
		return
	}
	converted, err := yaml.YAMLToJSON([]byte(key.Value + ": 0"))
	becomes := strings.TrimSuffix(strings.TrimPrefix(string(converted), `{"`), `":0}`)
	if err == nil && becomes != key.Value {
		s.misread = append(
			s.misread,
			fmt.Sprintf("line %d: kubectl reads the key %s as %q; write it in quotes, as %q",
				s.firstLine+key.Line-1, key.Value, becomes, key.Value),
		)
	}
}
