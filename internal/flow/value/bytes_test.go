package value

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestAnyBytesSurviveJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.String().Draw(t, "text") + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		stored, err := json.Marshal(OfString(want))
		if err != nil {
			t.Fatal(err)
		}
		got, err := Parse(stored)
		if err != nil || got.Text() != want {
			t.Fatalf("%q came back from %s as %q, %v", want, stored, got.Text(), err)
		}
		if isText := CheckText(OfArray([]Value{got})) == nil; isText != utf8.ValidString(want) {
			t.Errorf("%q is taken for text: %t", want, isText)
		}
	})
}

func FuzzStringsReadAsInTheStandardLibrary(f *testing.F) {
	f.Add(`a\"\\\/\b\f\n\r\t\u00e9\ud83d\udc80`)
	f.Add(`\ud83d\u0041\udc80`)
	f.Fuzz(func(t *testing.T, content string) {
		quoted := []byte(`"` + content + `"`)
		var want string
		if json.Unmarshal(quoted, &want) != nil || !utf8.Valid(quoted) {
			return
		}
		got, err := Parse(quoted)
		// The standard library replaces the unpaired surrogates that stand for bytes here.
		if err != nil || got.Text() != want && !strings.ContainsRune(want, utf8.RuneError) {
			t.Errorf("%s gave %q, %v; want %q", quoted, got.Text(), err, want)
		}
	})
}
