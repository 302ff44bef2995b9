package value

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
)

func TestNumbersKeepTheirDigits(t *testing.T) {
	const text = `[9007199254740993,123456789012345678901234567890,1.10,-0.5,1e3,{"a":"\n\"é"}]`
	if parsed, err := Parse([]byte("\ufeff " + text)); err != nil || parsed.String() != text {
		t.Errorf("got %s, %v", parsed, err)
	}
}

func TestLimits(t *testing.T) {
	for _, depth := range []int{MaxDepth + 1, 100_000} {
		if _, err := Parse([]byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))); !errors.Is(err, ErrTooDeep) {
			t.Errorf("at depth %d got %v", depth, err)
		}
	}
	doubled := OfString("x")
	for range 100 {
		doubled = OfArray([]Value{doubled, doubled})
	}
	if err := doubled.CheckLimits(); !errors.Is(err, ErrTooLarge) {
		t.Errorf("shared parts gave %v", err)
	}
}

// FuzzParse checks that Parse and AppendJSON agree with encoding/json.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"a":1,"a":[true,null,"\u00e9\ud83d\ude00"]}`, `-1.5e3`, `"\\"`, `{`, ` [ ] `, `1e999`,
		`{"a":0,"b":0,"c":0,"d":0,"e":0,"f":0,"g":0,"h":0,"i":0,"j":0,"k":0,"l":0,"m":0,"n":0,"o":0,"p":0,"q":0,"r":0,"q":1,"a":2}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := Parse(data)
		// encoding/json replaces the unpaired surrogates that stand for bytes here.
		if err != nil || bytes.Contains(bytes.ToLower(data), []byte(`\udc`)) {
			return
		}
		var want, got any
		err = errors.Join(json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &want), json.Unmarshal(parsed.AppendJSON(nil), &got))
		if err != nil || !reflect.DeepEqual(want, got) {
			t.Errorf("%q became %s: %v", data, parsed, err)
		}
		if again, _ := Parse(parsed.AppendJSON(nil)); !again.Equal(parsed) {
			t.Errorf("%s differs from itself", parsed)
		}
	})
}
