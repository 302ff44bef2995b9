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
	// maxMember is the size of the text in one member once it is filled in, in bytes.
	maxMember = 512 << 10
)

var errTooLarge = fmt.Errorf("it is larger than %d KiB once it is filled in", maxMember>>10)

// filler replaces the placeholders of one member. What it puts in is never read again, so a value cannot bring another placeholder.
type filler struct {
	// values are by their whole names, such as parameters.tag.
	values map[string]scalar
	// used notes the names that were asked for.
	used map[string]bool
	size int
}

// fill returns written with each placeholder replaced. One that is the whole text keeps its type.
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
	if member, _, _ := strings.Cut(strings.TrimPrefix(name, "members."), "."); !known &&
		slices.Equal(f.near(name), []string{"members." + member + ".name"}) {
		return value, fmt.Errorf("there is no ${{ %.80s }}, as member %s has no port; give it one, as a number with no quotes",
			name, member)
	} else if !known {
		return value, fmt.Errorf("there is no ${{ %.80s }}; there are %s", name, listed(f.near(name)))
	}
	f.used[name] = true
	if asText {
		return text(value.text), nil
	}
	return value, nil
}

// near returns what could follow the longest start of name that exists.
func (f *filler) near(name string) []string {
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
