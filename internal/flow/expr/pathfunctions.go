package expr

import (
	"fmt"
	"regexp"

	"dormouse.dev/dormouse/internal/flow/value"
)

// pathFunction compiles a call of one of RFC 9535's functions. known is false for any other.
func (p *parser) pathFunction(name string, args []term) (_ term, known bool, err error) {
	switch name {
	case "count", "value":
		if len(args) != 1 || args[0].path == nil {
			return term{}, true, fmt.Errorf("%s() takes one path", name)
		}
		return ofMatches(name, args[0].path), true, nil
	case "match", "search":
		if len(args) != 2 {
			return term{}, true, fmt.Errorf("%s() takes 2 arguments, not %d", name, len(args))
		}
		compiled, err := patternTest(name == "match", args[0], args[1])
		return compiled, true, err
	case "length":
		// The length of a path that can match several values is the number of its matches, as it is outside a filter.
		if p.inFilter && len(args) == 1 && (args[0].path == nil || !args[0].path.plural) {
			return filterLength(args[0]), true, nil
		}
	}
	return term{}, false, nil
}

// ofMatches implements count(), and value(), which is the only match of a path.
func ofMatches(name string, route *path) term {
	return optional(func(s scope) (value.Value, bool, error) {
		found, err := route.matches(s)
		switch {
		case name == "count":
			return value.OfInt(int64(len(found))), true, err
		case len(found) == 1:
			return found[0], true, err
		}
		return value.Value{}, false, err
	})
}

// filterLength implements length() in a filter, where only strings, arrays and objects have one.
func filterLength(of term) term {
	return optional(func(s scope) (value.Value, bool, error) {
		measured, err := of.eval(s)
		if kind := measured.Kind(); kind == value.String || kind == value.Array || kind == value.Object {
			return length(measured), true, err
		}
		return value.Value{}, false, err
	})
}

// patternTest implements match(), which tests a whole string, and search(). Both are false for anything but a string,
// and for a pattern from the message that is not valid. A pattern that is written out is checked at once.
func patternTest(whole bool, text, pattern term) (term, error) {
	var fixed *regexp.Regexp
	if pattern.constant != nil && pattern.constant.Kind() == value.String {
		var err error
		fixed, err = compilePattern(pattern.constant.Text(), whole)
		if err != nil {
			return term{}, err
		}
	}
	test := strict(text, pattern, func(a, b value.Value) (value.Value, error) {
		if a.Kind() != value.String || b.Kind() != value.String {
			return value.OfBool(false), nil
		}
		if len(b.Text()) > maxLength {
			return a, fmt.Errorf("the pattern is longer than %d characters", maxLength)
		}
		compiled := fixed
		if compiled == nil {
			compiled, _ = compilePattern(b.Text(), whole)
		}
		return value.OfBool(compiled != nil && compiled.MatchString(a.Text())), nil
	})
	test.logical = true
	return test, nil
}

// patternPart matches an escape, a character class, or a dot that is in neither.
var patternPart = regexp.MustCompile(`(?s)\\.|\[(?:\\.|[^\]\\])*\]|\.`)

// compilePattern compiles a pattern of RFC 9485. Unlike Go's, its dot does not match a carriage return.
func compilePattern(pattern string, whole bool) (*regexp.Regexp, error) {
	pattern = patternPart.ReplaceAllStringFunc(pattern, func(part string) string {
		if part == "." {
			return `[^\n\r]`
		}
		return part
	})
	compiled, err := regexp.Compile(pattern)
	if err != nil || !whole {
		return compiled, err
	}
	return regexp.Compile(`^(?:` + pattern + `)$`)
}
