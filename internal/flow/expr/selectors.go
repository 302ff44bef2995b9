package expr

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"dormouse.dev/dormouse/internal/flow/value"
)

// maxIndex is the largest index that RFC 9535 allows.
const maxIndex = 1<<53 - 1

var (
	// numeral matches all that may have been meant as an index, and wholeNumber what is valid as one.
	numeral     = regexp.MustCompile(`^[-+]?[0-9][0-9.]*`)
	wholeNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)
)

// bracket reads the selectors after an opening bracket, and the closing bracket.
func (p *parser) bracket() (_ step, plural bool) {
	first, plural := p.selector()
	steps := []step{first}
	for p.accept(",") {
		next, _ := p.selector()
		steps = append(steps, next)
	}
	p.expect("]")
	if len(steps) == 1 {
		return first, plural
	}
	for i, next := range steps {
		if next.search == nil {
			steps[i].search = member(next.key)
		}
	}
	return step{search: func(s scope, from value.Value, found []value.Value) (_ []value.Value, err error) {
		for _, next := range steps {
			found, err = next.search(s, from, found)
			if err != nil {
				return nil, err
			}
			if len(found) > maxWork {
				return nil, errTooMuchWork
			}
		}
		return found, nil
	}}, true
}

func (p *parser) selector() (_ step, plural bool) {
	switch {
	case p.accept("*"):
		return step{search: everyItem}, true
	case p.accept("?"):
		return step{search: p.filter()}, true
	case p.atQuote():
		key := p.standardString()
		if key == lengthKey {
			return step{search: member(key)}, false
		}
		return step{key: key}, false
	}
	first, given := p.bound()
	if p.accept(":") {
		bounds := [3]term{first, {}, literal(value.Value{})}
		bounds[1], _ = p.bound()
		if p.accept(":") {
			bounds[2], _ = p.bound()
		}
		return step{search: slice(bounds)}, true
	}
	if !given {
		p.unexpected("a key or an index")
	}
	return step{search: func(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
		// Only a computed index may turn out to be a key.
		if first.constant != nil && first.constant.Kind() == value.Number && from.Kind() != value.Array {
			return found, nil
		}
		s.current = from
		chosen, err := first.eval(s)
		return appendSelected(found, from, chosen), err
	}}, false
}

// bound reads an index, or one bound of a slice: a whole number, or an expression in parentheses. If there is none, it
// is null.
func (p *parser) bound() (_ term, given bool) {
	if p.accept("(") {
		computed := p.nested(p.expression)
		p.expect(")")
		return computed, true
	}
	if strings.HasPrefix(p.rest, "$") || strings.HasPrefix(p.rest, "@") {
		return p.fail(errors.New("put a computed index in parentheses, as in [($.n)]")), true
	}
	written := numeral.FindString(p.rest)
	if written == "" {
		return literal(value.Value{}), false
	}
	index, err := strconv.ParseInt(written, 10, 64)
	if err != nil || !wholeNumber.MatchString(written) || index > maxIndex || index < -maxIndex {
		return p.fail(fmt.Errorf("%.20s is not an index; write a whole number below 2^53, with no plus sign or leading zero", written)), true
	}
	p.rest = p.rest[len(written):]
	return literal(value.OfInt(index)), true
}

// member selects an object's field, and never the length of an array.
func member(key string) selector {
	return func(_ scope, from value.Value, found []value.Value) ([]value.Value, error) {
		if item, exists := from.Lookup(key); exists {
			found = append(found, item)
		}
		return found, nil
	}
}

func slice(bounds [3]term) selector {
	return func(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
		if from.Kind() != value.Array {
			return found, nil
		}
		s.current = from
		var given [3]*int64
		for i, bound := range bounds {
			result, err := bound.eval(s)
			if err != nil {
				return nil, err
			}
			if n, whole := result.Int(); whole {
				given[i] = &n
			} else if !result.IsNull() {
				return nil, errors.New("the bounds of a slice must be whole numbers")
			}
		}
		return appendSlice(found, from.Items(), given[0], given[1], given[2]), nil
	}
}

// appendSlice appends the items from start up to end, but without it. A negative stride walks backwards from start. A
// nil bound was left out.
func appendSlice(found, items []value.Value, start, end, stride *int64) []value.Value {
	count := int64(len(items))
	by := int64(1)
	if stride != nil {
		by = max(-count, min(*stride, count))
	}
	// A walk cannot begin before first, nor end after last.
	first, last := int64(0), count
	if by < 0 {
		first, last = count-1, -1
	}
	place := func(bound *int64, otherwise int64) int64 {
		if bound == nil {
			return otherwise
		}
		at := *bound
		if at < 0 {
			at += count
		}
		return max(min(first, last), min(at, max(first, last)))
	}
	stop := place(end, last)
	for at := place(start, first); by > 0 && at < stop || by < 0 && at > stop; at += by {
		found = append(found, items[at])
	}
	return found
}
