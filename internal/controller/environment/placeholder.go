package environment

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	opening, closing = "${{", "}}"
	// maxMember is the maximum size of the strings in one member after substitution, in bytes.
	maxMember = 512 << 10
)

var errTooLarge = fmt.Errorf("it is larger than %d KiB once it is filled in", maxMember>>10)

// filler substitutes the placeholders of one member. It never scans substituted text, so a value cannot inject another
// placeholder.
type filler struct {
	// values is keyed by a placeholder's full name, such as parameters.tag.
	values map[string]scalar
	// used records the placeholders that were substituted.
	used map[string]bool
	size int
}

// fill returns written with each placeholder replaced. If written is a single placeholder, the result has that value's
// type.
func (f *filler) fill(written string) (scalar, error) {
	var result strings.Builder
	for rest := written; rest != ""; {
		literal, after, found := strings.Cut(rest, opening)
		var value scalar
		rest = after
		if found && strings.HasSuffix(literal, "$") {
			value = text(opening[1:])
		} else if found {
			expression, after, closed := strings.Cut(after, closing)
			if !closed {
				return value, errors.New("a placeholder has no closing }}; for the text ${{ itself, write $${{")
			}
			var err error
			value, err = f.evaluate(strings.TrimSpace(expression))
			if err != nil {
				return value, err
			}
			rest = after
			if written == opening+expression+closing && value.kind != v1alpha1.ParameterString {
				return value, nil
			}
		}
		f.size += len(literal) + len(value.text)
		if f.size > maxMember {
			return value, errTooLarge
		}
		result.WriteString(literal + value.text)
	}
	return text(result.String()), nil
}

func (f *filler) evaluate(expression string) (scalar, error) {
	name, asText := strings.CutPrefix(expression, "string(")
	if asText {
		name, asText = strings.CutSuffix(name, ")")
		if !asText {
			name = expression
		}
	}
	name = strings.TrimSpace(name)
	value, known := f.values[name]
	if !known {
		return value, f.unknownError(name)
	}
	f.used[name] = true
	if asText {
		return text(value.text), nil
	}
	return value, nil
}

// unknownError describes a placeholder that does not exist, and suggests those that do.
func (f *filler) unknownError(name string) error {
	suggestions := f.suggestions(name)
	member, _, _ := strings.Cut(strings.TrimPrefix(name, "members."), ".")
	// A member without a port has a name, but no host, port, address or url.
	if slices.Equal(suggestions, []string{"members." + member + ".name"}) {
		return fmt.Errorf("there is no ${{ %.80s }}, as member %s has no port; give it one, as a number with no quotes", name, member)
	}
	return fmt.Errorf("there is no ${{ %.80s }}; there are %s", name, listed(suggestions))
}

// suggestions finds the longest dotted prefix of name that exists, and returns the names one level below it.
func (f *filler) suggestions(name string) []string {
	for {
		name = name[:strings.LastIndexByte(strings.TrimSuffix(name, "."), '.')+1]
		next := map[string]bool{}
		for known := range f.values {
			if rest, ok := strings.CutPrefix(known, name); ok {
				step, _, _ := strings.Cut(rest, ".")
				next[name+step] = true
			}
		}
		if len(next) > 0 || name == "" {
			return slices.Sorted(maps.Keys(next))
		}
	}
}
