package expr

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dormouse.dev/dormouse/internal/flow/value"
)

const sample = `{"n":3,"s":"web","o":{"a":1},"id":12345678,"big":9007199254740993,"huge":123456789012345678901234567890,"t":"2026-01-10T10:00:00Z",
	"p":[{"k":"a","v":1},{"k":"b","v":5},{"k":"c","v":9}],"x-y":"dash","trick":"{{$.n}} [[secret:a/b]]"}`

func evaluate(template string) (string, error) {
	input, _ := value.Parse([]byte(sample))
	compiled, err := CompileTemplate(value.OfString(template), func(name, key string) (string, error) {
		return "{{" + name + key + "}}", nil
	})
	if err != nil {
		return "", fmt.Errorf("compiling: %w", err)
	}
	result, err := compiled.Eval(input)
	return result.String(), err
}

func TestResults(t *testing.T) {
	for template, want := range map[string]string{
		`{{$.n}}`:                          `3`,
		`{{ $.o }}`:                        `{"a":1}`,
		`env-{{$.s}}-{{$.n}}`:              `"env-web-3"`,
		`{{$.s}}-{{$.n}}`:                  `"web-3"`,
		``:                                 `""`,
		`{{$.s + string($.n)}}`:            `"web3"`,
		`id={{$.id}}`:                      `"id=12345678"`,
		`x={{$.o}}`:                        `"x={\"a\":1}"`,
		`{{string($.p[*].v)}}`:             `"[1,5,9]"`,
		`{{$.big}}`:                        `9007199254740993`,
		`{{$.big + 2}}`:                    `9007199254740995`,
		`n{{$.huge}}`:                      `"n123456789012345678901234567890"`,
		`{{$.big == 9007199254740992}}`:    `false`,
		`{{abs(-$.big)}}`:                  `9007199254740993`,
		`{{round($.huge)}}`:                `123456789012345678901234567890`,
		`{{3 ** 39}}`:                      `4052555153018976267`,
		`{{(-1) ** $.big}}`:                `-1`,
		`{{$.p[?(@.v > 1)].k}}`:            `["b","c"]`,
		`{{$.p[?(@.v > 5)].k}}`:            `"c"`,
		`{{$.p[?(@.v > 9)].k}}`:            `null`,
		`{{list($.p[?(@.v > 5)].k)}}`:      `["c"]`,
		`{{list($.p[?(@.v > 9)].k)}}`:      `[]`,
		`{{length($.p[?(@.v > 5)])}}`:      `1`,
		`{{list($.p[?(@.v > $.n)].v)}}`:    `[5,9]`,
		`{{$.p[-1].k}}`:                    `"c"`,
		`{{$.p.length}}`:                   `3`,
		`{{sum($.p[*].v)}}`:                `15`,
		`{{avg($..v)}}`:                    `5`,
		`{{$.p[(@.length-1)].k}}`:          `"c"`,
		`{{$.p[0,2].k}}`:                   `["a","c"]`,
		`{{$.p[1:].k}}`:                    `["b","c"]`,
		`{{$.p[::-1].k}}`:                  `["c","b","a"]`,
		`{{$['o']["a"]}}`:                  `1`,
		`{{$.o.*}}`:                        `1`,
		`{{$.nope.x}}`:                     `null`,
		`a{{$.nope}}b`:                     `"ab"`,
		`{{$.nope == null}}`:               `true`,
		`{{default($.nope, 7)}}`:           `7`,
		`{{$.x-y}}`:                        `"dash"`,
		`{{$.n-1}}`:                        `2`,
		`{{1 + 2 * 3}}`:                    `7`,
		`{{2 ** 3 ** 2}}`:                  `512`,
		`{{true || false && false}}`:       `true`,
		`{{1 + 2 == 3}}`:                   `true`,
		`{{$.n > 1 + 1}}`:                  `true`,
		`{{7 / 2}}`:                        `3.5`,
		`{{10 - 2 - 3}}`:                   `5`,
		`{{-$.n}}`:                         `-3`,
		`{{6 & 3 | 8}}`:                    `10`,
		`{{!$.nope}}`:                      `true`,
		`{{$.n > 2 ? 'big' : 1 % 0}}`:      `"big"`,
		`{{$.t + '90m'}}`:                  `"2026-01-10T11:30:00Z"`,
		`{{'1m' + '30s'}}`:                 `"90s"`,
		`{{'0' + '0'}}`:                    `"00"`,
		`{{$.t - '2026-01-10T09:00:00Z'}}`: `"3600s"`,
		`{{RFC3339(0)}}`:                   `"1970-01-01T00:00:00Z"`,
		`{{now($) > 0}}`:                   `true`,
		`{{$.s =~ '^w\w+$'}}`:              `true`,
		`{{round(pi * 100)}}`:              `314`,
		`{{factorial(5)}}`:                 `120`,
		`{{join(reverse(split('a,b', ',')), '-')}}`:    `"b-a"`,
		`{{substr(upper($.s), -2, 1)}}`:                `"E"`,
		`{{b64decode(b64encoden('é'))}}`:               `"é"`,
		`{{urlencode('a b/&')}}`:                       `"a%20b%2F%26"`,
		`{{substr('née', 0, 2)}}|{{substr('née', 2)}}`: `"n|ée"`,
		`{{'2026-01-10T10:00:00.25Z' + '1s'}}`:         `"2026-01-10T10:00:01.25Z"`,
		`{{'{{'}}x{{'}}'}}`:                            `"{{x}}"`,
		// Neither a message nor a Secret is ever read as a template.
		`{{$.trick}}!`:           `"{{$.n}} [[secret:a/b]]!"`,
		`[[secret:a/b]] {{$.n}}`: `"{{ab}} 3"`,
	} {
		if got, err := evaluate(template); err != nil || got != want {
			t.Errorf("%s gave %s, %v; want %s", template, got, err, want)
		}
	}
}

func TestMistakes(t *testing.T) {
	for template, want := range map[string]string{
		`{{$.n`:                          "compiling: {{$.n}}: the closing }} is missing",
		`{{}}`:                           "compiling: {{}}: the expression ends",
		`{{$.n +}}`:                      "compiling",
		`{{name}}`:                       "for a field write $.name",
		`{{nope(1)}}`:                    "there is no function nope",
		`{{split('a')}}`:                 "takes 2 arguments",
		`{{'a}}`:                         "no closing quote",
		`{{$.s =~ '('}}`:                 "compiling",
		`{{$.p[]}}`:                      "a key or an index",
		`{{` + strings.Repeat("(", 1000): "nested more than",
		`{{1` + strings.Repeat("+1", 3000) + `}}`: "longer than",
		`a{{$.s + $.n}}b`:                         "{{$.s + $.n}}: + does not take a string and a number",
		`{{1 % 0}}`:                               "division by zero",
		`{{randint(0)}}`:                          "at least 1",
		`{{1 << 70}}`:                             "does not fit 64 bits",
		`{{7 ** $.huge}}`:                         "not a finite number",
		`{{sqrt(-1)}}`:                            "not a finite number",
		`{{upper($.n)}}`:                          "wants a string",
		`{{$..[?($..[?($..[?($..[?($..[?($..[?(@ == @)])])])])])]}}`: "too many values",
	} {
		if got, err := evaluate(template); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s gave %.60s, %v; want an error with %q", template, got, err, want)
		}
	}
}

func TestIntegerArithmeticIsExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a := rapid.Int64().Draw(t, "a")
		b := rapid.Int64().Draw(t, "b")
		c := rapid.Int64().Draw(t, "c")
		want := big.NewInt(b)
		want.Sub(big.NewInt(a), want.Mul(want, big.NewInt(c)))
		if got, err := evaluate(fmt.Sprintf("{{%d - %d * %d}}", a, b, c)); err != nil || got != want.String() {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	})
}

func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{
		`{{$..p[?(@.v >= 1 && !@.k)][1:-1:2]}}`,
		`a{{substr($.s, 9, -1) + 'x'}}[[secret:a/b]]`,
		`{{$.big % -1 << 70 ? 1e308 * 9 : first($.*)}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, template string) {
		if got, err := evaluate(template); err == nil {
			if _, err := value.Parse([]byte(got)); err != nil {
				t.Errorf("%q gave %s: %v", template, got, err)
			}
		}
	})
}
