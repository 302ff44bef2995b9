package manifest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const (
	yamlA, yamlB = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: b\n"
	jsonA, jsonB = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}`, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"b"}}`
	clean        = yamlA + "---\n" + yamlB
)

func forms() map[string]string {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	return map[string]string{
		"CRLF":                strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(clean, "\n", "\r"),
		"byte order marks":    byteOrderMark + yamlA + "---\n" + byteOrderMark + yamlB,
		"UTF-16":              wide,
		"empty documents":     "---\n# nothing\n---\n\n---\n" + clean + "---\n...\n---",
		"comments at markers": "%YAML 1.1\n--- # first\n" + yamlA + "...\n--- # second\n" + yamlB,
		"no last newline":     strings.TrimSpace(clean),
		"flow style":          "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n--- " + jsonB,
		"a List": "apiVersion: v1\nkind: List\nitems:\n- " + jsonA +
			"\n- {apiVersion: v1, kind: List, items: [" + jsonB + "]}\n",
		"a typed list":          `{"apiVersion":"v1","kind":"ConfigMapList","items":[{"metadata":{"name":"a"}},{"metadata":{"name":"b"}}]}`,
		"JSON in a row":         byteOrderMark + jsonA + "\n" + jsonB,
		"a JSON array and tabs": "[\n\t" + jsonA + ",\n\t" + jsonB + "\n]",
		"a merge key":           "apiVersion: v1\nkind: List\nitems:\n- &a " + jsonA + "\n- <<: *a\n  metadata: {name: b}\n",
	}
}

func objects(t *testing.T, text string) (found []string) {
	t.Helper()
	documents, err := Read("f", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	for _, document := range documents {
		encoded, _ := document.MarshalJSON()
		found = append(found, strings.TrimSpace(string(encoded)))
	}
	return found
}

func TestFormsReadAlike(t *testing.T) {
	for name, text := range forms() {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff([]string{jsonA, jsonB}, objects(t, text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestValuesSurvive(t *testing.T) {
	got := objects(t, yamlA+"big: 9007199254740993\ntext: |\n  ---\n  é\n")[0]
	if !strings.Contains(got, `"big":9007199254740993`) || !strings.Contains(got, `"text":"---\né\n"`) {
		t.Errorf("got %s", got)
	}
}

func TestFaultsNameThePlaceAndTheRemedy(t *testing.T) {
	for text, want := range map[string]string{
		clean +
			"\tdata: x\n": "f:6: yaml: line 10: found a tab character that violates indentation; YAML is indented with spaces",
		yamlA + "kind: Secret\n":                          `line 5: key "kind" already set`,
		`{"kind":"A","kind":"B"}`:                         `duplicate field "kind"`,
		"kind: ConfigMap\n":                               "needs both apiVersion and kind",
		`[{"id":"a","type":"inject","wires":[]}]`:         "Node-RED",
		"just words\n":                                    "plain text",
		yamlA + "x: caf\xe9\n":                            "f:5: this is not UTF-8",
		yamlA + "x: {{ .Values.x }}\n":                    "render it first",
		strings.Repeat("[", 30) + strings.Repeat("]", 30): "nested more than",
		strings.Repeat(" ", MaxFileSize+1):                "larger than 64 MiB",
	} {
		if _, err := Read("f", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestAliasesAreBoundedForTheWholeFile(t *testing.T) {
	document := yamlA + "x: [&s " + strings.Repeat("x", 1<<20) + strings.Repeat(", *s", 10) + "]\n"
	if _, err := Read("f", strings.NewReader(document)); err != nil {
		t.Errorf("below the limit: %v", err)
	}
	nested := yamlA + "a0: &a0 [x, x]\n"
	for level := 1; level < 70; level++ {
		nested += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", level, level-1)
	}
	for _, text := range []string{document + "---\n" + document, nested} {
		_, err := Read("f", strings.NewReader(text))
		if err == nil || !strings.Contains(err.Error(), "aliases stand for more than 16 MiB") {
			t.Errorf("got %v", err)
		}
	}
}

func TestKeysThatArriveAsOthersAreNamed(t *testing.T) {
	documents, err := Read("f", strings.NewReader("---\n"+yamlA+`data: {x: 1, y: 2, "on": 3, 80: 4, 010: 5, name: no}`))
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		`line 6: kubectl reads the key y as "true"; write it in quotes, as "y"`,
		`line 6: kubectl reads the key 010 as "8"; write it in quotes, as "010"`,
	}
	if diff := cmp.Diff(want, documents[0].Misread); diff != "" {
		t.Error(diff)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range forms() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		documents, _ := Read("f", strings.NewReader(text))
		for _, document := range documents {
			if document.GetKind() == "" || document.Line < 1 {
				t.Errorf("%q gave %s", text, document)
			}
		}
	})
}
