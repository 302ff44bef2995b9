package expr

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dormouse.dev/dormouse/internal/flow/value"
)

const pods = `{"n":[0,1,2,3],"at":1,"0":"zero","é→":1,"a\b/😀":2,"pods":[
	{"id":"api","up":true,"port":80,"tags":["x","y"]},
	{"id":"db","up":false,"port":"5432","tags":[],"note":null},
	{"id":"a\rb","length":7}]}`

// selected returns all the matches of a path, as JSON.
func selected(path string, document value.Value) (string, error) {
	compiled, err := Compile(path)
	if err != nil {
		return "", err
	}
	if compiled.path == nil {
		return "", fmt.Errorf("%s is more than a path", path)
	}
	found, err := compiled.path.matches(scope{root: document, current: document})
	return value.OfArray(found).String(), err
}

func TestPathsFollowRFC9535(t *testing.T) {
	document, _ := value.Parse([]byte(pods))
	for path, want := range map[string]string{
		`$.n[3:0:-1]`:                           `[3,2,1]`,
		`$.n[::0]`:                              `[]`,
		`$.n[3, :2, *]`:                         `[3,0,1,0,1,2,3]`,
		`$.n[?@ > 2, ?@ < 1]`:                   `[3,0]`,
		`$ .n [ 1 ]`:                            `[1]`,
		`$[0]`:                                  `[]`,
		`$.n['0']`:                              `[]`,
		`$.n['length']`:                         `[]`,
		`$..length`:                             `[7]`,
		`$.é→`:                                  `[1]`,
		`$['\u0061\b\/\uD83D\ude00']`:           `[2]`,
		`$.pods[?@.up].id`:                      `["api","db"]`,
		`$.pods[?@.note && !@.nope].id`:         `["db"]`,
		`$.pods[?@.tags.*].id`:                  `["api"]`,
		`$.pods[?@.note == null].id`:            `["db"]`,
		`$.pods[?@.note <= null].id`:            `["db"]`,
		`$.pods[?@.note == @.nope].id`:          `["api","a\rb"]`,
		`$.pods[?@.port >= 80].id`:              `["api"]`,
		`$.pods[?length(@.tags) == 0].id`:       `["db"]`,
		`$.pods[?length(@.port) > 0].id`:        `["db"]`,
		`$.pods[?count(@.*) == 5].id`:           `["db"]`,
		`$.pods[?value(@..length) == 7].length`: `[7]`,
		`$.pods[?match(@.id, 'a..')].id`:        `["api"]`,
		`$.pods[?match(@.id, 'a|d')].id`:        `[]`,
		`$.pods[?search(@.id, '[.p]')].id`:      `["api"]`,
		// The rest are beyond the RFC.
		`$.n.length`:                         `[4]`,
		`$.n[($.at):(@.length-1)]`:           `[1,2]`,
		`$[($.at - 1)]`:                      `["zero"]`,
		`$.pods[?@.id =~ '\bd\w'].id`:        `["db"]`,
		`$.pods[?hasprefix(@.id, 'd')].id`:   `["db"]`,
		`$.pods[?length(@.tags[*]) == 2].id`: `["api"]`,
	} {
		if got, err := selected(path, document); err != nil || got != want {
			t.Errorf("%s gave %s, %v; want %s", path, got, err, want)
		}
	}
}

func TestInvalidPathsAreRefused(t *testing.T) {
	for path, want := range map[string]string{
		`$.n.0`:                        "[0] for an index",
		`$.n[$.at]`:                    "in parentheses",
		`$.n[02]`:                      "not an index",
		`$.n[:9007199254740993]`:       "not an index",
		`$.n[1,]`:                      "a key or an index",
		`$['\d']`:                      "not an escape",
		`$['\ud83d']`:                  "not an escape",
		"$['\t']":                      "control character",
		`$['a`:                         "no closing quote",
		`$.n[?1]`:                      "no condition",
		`$.n[?length(@)]`:              "no condition",
		`$.pods[?@.tags[*] == 'x']`:    "several values",
		`$.n[?count(2) == 1]`:          "takes one path",
		`$.n[?match(@, 'a') == false]`: "remove the comparison",
		`$.n[?match(@, 'a)(b')]`:       "error parsing regexp",
	} {
		if _, err := Compile(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v; want an error with %q", path, err, want)
		}
	}
}

func TestASliceIsAWalkThatSkipsWhatIsOutside(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(0, 6).Draw(t, "count")
		start := rapid.IntRange(-8, 8).Draw(t, "start")
		end := rapid.IntRange(-8, 8).Draw(t, "end")
		stride := rapid.IntRange(-8, 8).Draw(t, "stride")
		position := func(bound int) int {
			if bound < 0 {
				return bound + count
			}
			return bound
		}
		var items, between, want []value.Value
		for i := range count {
			items = append(items, value.OfInt(int64(i)))
			if stride > 0 && position(start) <= i && i < position(end) || stride < 0 && position(end) < i && i <= position(start) {
				between = append(between, items[i])
			}
		}
		if stride < 0 {
			slices.Reverse(between)
		}
		for i := 0; i < len(between); i += max(stride, -stride) {
			want = append(want, between[i])
		}
		got, err := selected(fmt.Sprintf("$[%d:%d:%d]", start, end, stride), value.OfArray(items))
		if err != nil || got != value.OfArray(want).String() {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	})
}

func FuzzPath(f *testing.F) {
	f.Add(`$..[?match(@.id, '\\p{Ll}.') || count(@.*) > 1, -1:0:-2]['\u00e9', (@.length)]`)
	document, _ := value.Parse([]byte(pods))
	f.Fuzz(func(t *testing.T, path string) {
		got, err := selected(path, document)
		if err != nil || len(got) > value.MaxSize {
			return
		}
		if _, err := value.Parse([]byte(got)); err != nil {
			t.Errorf("%q gave %s: %v", path, got, err)
		}
	})
}
