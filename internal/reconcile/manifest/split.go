package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

const byteOrderMark = "\ufeff"

// part is the text between two document markers.
type part struct {
	text []byte
	line int
}

func split(text []byte) []part {
	parts := []part{{line: 1}}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		// Concatenated files can have a byte order mark at the start of each original file.
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
		last := &parts[len(parts)-1]
		switch rest, marked := cutMarker(line); {
		case marked && len(bytes.TrimSpace(rest)) == 0:
			parts = append(parts, part{line: number + 1})
		case marked:
			parts = append(parts, part{line: number, text: bytes.Clone(bytes.TrimLeft(rest, " \t"))})
		case bytes.HasPrefix(line, []byte("%YAML")):
			last.text = append(last.text, '\n')
		default:
			last.text = append(last.text, line...)
		}
	}
	return parts
}

func cutMarker(line []byte) (rest []byte, marked bool) {
	if !bytes.HasPrefix(line, []byte("---")) && !bytes.HasPrefix(line, []byte("...")) {
		return nil, false
	}
	return line[3:], len(line) == 3 || strings.IndexByte(" \t\n", line[3]) >= 0
}

// documents parses the part, and subtracts the size of its expanded aliases from budget.
func (p part) documents(file string, budget *int) (documents []*Document, err error) {
	values, isJSON := jsonValues(p.text)
	var misread []string
	if !isJSON {
		misread, err = p.survey(budget)
		if err != nil {
			return nil, err
		}
		value, err := p.yamlToJSON()
		if err != nil {
			return nil, err
		}
		values = []json.RawMessage{value}
	}
	for _, raw := range values {
		var value any
		duplicates, err := kubejson.UnmarshalStrict(raw, &value, kubejson.DisallowDuplicateFields)
		if err := errors.Join(append(duplicates, err)...); err != nil {
			return documents, err
		}
		err = flatten(value, nil, 0, func(object map[string]any, listed bool) {
			document := &Document{Unstructured: unstructured.Unstructured{Object: object}, File: file, Line: p.line, Misread: misread}
			if !isJSON && !listed {
				document.Text = p.text
			}
			documents = append(documents, document)
		})
		if err != nil {
			return documents, err
		}
	}
	return documents, nil
}

// jsonValues reads one JSON value, or several in a row. isJSON is false for anything else, including YAML in flow
// style, which starts like JSON.
func jsonValues(text []byte) (values []json.RawMessage, isJSON bool) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		values = append(values, value)
	}
}

func (p part) yamlToJSON() ([]byte, error) {
	convert := yaml.YAMLToJSONStrict
	if bytes.Contains(p.text, []byte("<<:")) {
		// A key that overrides a merged one would count as a duplicate.
		convert = yaml.YAMLToJSON
	}
	value, err := convert(p.text)
	if err == nil {
		return value, nil
	}
	return nil, p.explain(err, func(text []byte) error {
		_, err := convert(text)
		return err
	})
}

// explain adds a hint to the error that parse has given for the part.
func (p part) explain(err error, parse func([]byte) error) error {
	// Parse again with blank lines in front, so that the line numbers in the error are those of the file.
	if placed := parse(append(bytes.Repeat([]byte("\n"), p.line-1), p.text...)); placed != nil {
		err = placed
	}
	hint := "check the indentation and quoting there"
	if bytes.Contains(p.text, []byte("\n\t")) {
		hint = "YAML is indented with spaces, not tabs"
	} else if bytes.Contains(p.text, []byte("{{")) {
		hint = "if this is a template, render it first"
	}
	return fmt.Errorf("%s; %s", strings.Join(strings.Fields(err.Error()), " "), hint)
}

// flatten calls found for each object in value, including those in arrays and Lists. list is the List that contains
// value, or nil.
func flatten(value any, list *unstructured.Unstructured, depth int, found func(object map[string]any, listed bool)) error {
	if depth > maxNesting {
		return fmt.Errorf("lists are nested more than %d deep; flatten them", maxNesting/2)
	}
	switch value := value.(type) {
	case nil:
		return nil
	case []any:
		for _, item := range value {
			if err := flatten(item, list, depth+1, found); err != nil {
				return err
			}
		}
		return nil
	case map[string]any:
		object := &unstructured.Unstructured{Object: value}
		// The API server leaves the kind off the items of a typed list.
		if list != nil && object.GetKind() == "" && object.GetAPIVersion() == "" {
			object.SetGroupVersionKind(list.GroupVersionKind().GroupVersion().WithKind(strings.TrimSuffix(list.GetKind(), "List")))
		}
		if items, ok := value["items"]; ok && strings.HasSuffix(object.GetKind(), "List") {
			return flatten(items, object, depth+1, found)
		}
		if isNodeRED(object) {
			return errors.New(
				"this is a Node-RED export, whose nodes have no counterparts here; " +
					"of flow editors, only Tiny Systems' exports can be imported")
		}
		setTinySystemsKind(object)
		if object.GetKind() == "" || object.GetAPIVersion() == "" {
			return errors.New("this is not a Kubernetes object: it needs both apiVersion and kind")
		}
		found(value, depth > 0)
		return nil
	}
	return errors.New("this is plain text, not a Kubernetes object; start comments with #")
}
