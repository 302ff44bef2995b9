package expr

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"dormouse.dev/dormouse/internal/flow/value"
)

// maxWork limits how many values the searches in one expression may visit.
const maxWork = 4_000_000

var errTooMuchWork = errors.New("the search visits too many values; narrow the path, or split the array first")

type path struct {
	fromCurrent bool
	steps       []step
	// plural is set if the path can match more than one value.
	plural bool
}

// step is one part of a path. It selects key, or calls search if that is set. search appends its matches to found.
type step struct {
	key    string
	search func(s scope, from value.Value, found []value.Value) ([]value.Value, error)
}

// word reads a name. With dashes, a dash that is followed by a letter is part of the name, so $.a-b is one key and
// $.a-1 is a subtraction.
func (p *parser) word(dashes bool) string {
	end := len(p.rest)
	for i, r := range p.rest {
		next, _ := utf8.DecodeRuneInString(p.rest[min(i+1, len(p.rest)):])
		dash := dashes && r == '-' && i > 0 && unicode.IsLetter(next)
		if !dash && r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			end = i
			break
		}
	}
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word
}

func (p *parser) path(fromCurrent bool) term {
	route := &path{fromCurrent: fromCurrent}
	for strings.HasPrefix(p.rest, ".") || strings.HasPrefix(p.rest, "[") {
		if strings.HasPrefix(p.rest, "..") {
			route.add(step{search: descendants}, true)
			p.rest = p.rest[1:]
		}
		p.rest = strings.TrimPrefix(p.rest, ".")
		switch {
		case strings.HasPrefix(p.rest, "["):
			p.rest = p.rest[1:]
			route.add(p.bracket())
			p.expect("]")
		case strings.HasPrefix(p.rest, "*"):
			p.rest = p.rest[1:]
			route.add(step{search: everyItem}, true)
		default:
			key := p.word(true)
			if key == "" {
				return p.unexpected("a key")
			}
			route.add(step{key: key}, false)
		}
	}
	keys, plain := route.keys()
	if !fromCurrent {
		p.reads = append(p.reads, keys)
	}
	return term{path: route, eval: func(s scope) (value.Value, error) {
		if plain {
			return follow(route.start(s), keys), nil
		}
		found, err := route.matches(s)
		switch len(found) {
		case 0:
			return value.Value{}, err
		case 1:
			return found[0], err
		default:
			return value.OfArray(found), err
		}
	}}
}

func (r *path) add(next step, plural bool) {
	r.steps = append(r.steps, next)
	r.plural = r.plural || plural
}

// keys returns the plain keys at the start of the path, and whether they are the whole path.
func (r *path) keys() (keys []string, all bool) {
	for _, next := range r.steps {
		if next.search != nil {
			return keys, false
		}
		keys = append(keys, next.key)
	}
	return keys, true
}

func (r *path) start(s scope) value.Value {
	if r.fromCurrent {
		return s.current
	}
	return s.root
}

func (r *path) matches(s scope) (found []value.Value, err error) {
	if s.work == nil {
		s.work = new(int)
	}
	found = []value.Value{r.start(s)}
	for _, next := range r.steps {
		var reached []value.Value
		for _, from := range found {
			before := len(reached)
			if next.search == nil {
				reached = appendSelected(reached, from, value.OfString(next.key))
			} else {
				reached, err = next.search(s, from, reached)
				if err != nil {
					return nil, err
				}
			}
			*s.work += 1 + len(reached) - before
			if *s.work > maxWork {
				return nil, errTooMuchWork
			}
		}
		found = reached
	}
	return found, nil
}

func follow(at value.Value, keys []string) value.Value {
	for _, key := range keys {
		at, _ = field(at, key)
	}
	return at
}

func field(of value.Value, key string) (value.Value, bool) {
	if (of.Kind() == value.Array || of.Kind() == value.String) && key == "length" {
		return length(of), true
	}
	return of.Lookup(key)
}

// appendSelected appends what a key or an index selects, if anything.
func appendSelected(found []value.Value, from, selector value.Value) []value.Value {
	if index, ok := selector.Int(); ok && from.Kind() == value.Array {
		if index < 0 {
			index += int64(len(from.Items()))
		}
		if index >= 0 && index < int64(len(from.Items())) {
			return append(found, from.Items()[index])
		}
	} else if item, ok := field(from, selector.Text()); ok {
		return append(found, item)
	}
	return found
}

func everyItem(_ scope, from value.Value, found []value.Value) ([]value.Value, error) {
	return append(found, from.Items()...), nil
}

func descendants(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
	if from.Kind() == value.Array || from.Kind() == value.Object {
		found = append(found, from)
	}
	for _, item := range from.Items() {
		found, _ = descendants(s, item, found)
	}
	return found, nil
}

func (p *parser) bracket() (_ step, plural bool) {
	switch {
	case p.accept("*"):
		return step{search: everyItem}, true
	case p.accept("?"):
		return filter(p.nested(p.expression)), true
	}
	first := p.bound()
	if p.accept(":") {
		bounds := [3]term{first, p.bound(), literal(value.Value{})}
		if p.accept(":") {
			bounds[2] = p.bound()
		}
		return slice(bounds), true
	}
	selectors := []term{first}
	for p.accept(",") {
		selectors = append(selectors, p.bound())
	}
	constant := first.constant
	if len(selectors) == 1 && constant != nil && constant.Kind() == value.String {
		return step{key: constant.Text()}, false
	}
	if constant != nil && constant.IsNull() {
		p.unexpected("a key or an index")
	}
	return step{search: func(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
		s.current = from
		for _, selector := range selectors {
			chosen, err := selector.eval(s)
			if err != nil {
				return nil, err
			}
			found = appendSelected(found, from, chosen)
		}
		return found, nil
	}}, len(selectors) > 1
}

// bound reads one bound of a slice. An omitted bound is null.
func (p *parser) bound() term {
	p.skipSpace()
	if strings.HasPrefix(p.rest, ":") || strings.HasPrefix(p.rest, "]") {
		return literal(value.Value{})
	}
	return p.binary(1)
}

func filter(condition term) step {
	return step{search: func(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
		*s.work += len(from.Items())
		for _, s.current = range from.Items() {
			keep, err := condition.eval(s)
			if err != nil {
				return nil, err
			}
			if keep.Truthy() {
				found = append(found, s.current)
			}
		}
		return found, nil
	}}
}

func slice(bounds [3]term) step {
	return step{search: func(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
		s.current = from
		if from.Kind() != value.Array {
			return found, nil
		}
		count := int64(len(from.Items()))
		limits := [3]int64{0, count, 1}
		for i, bound := range bounds {
			given, err := bound.eval(s)
			if err != nil {
				return nil, err
			}
			n, whole := given.Int()
			switch {
			case whole && n < 0 && i < 2:
				// A negative start or end counts from the end of the array.
				limits[i] = max(n+count, 0)
			case whole:
				limits[i] = max(min(n, count+1), -count-1)
			case !given.IsNull():
				return nil, errors.New("the bounds of a slice must be whole numbers")
			}
		}
		start := limits[0]
		end := min(limits[1], count)
		stride := limits[2]
		if stride == 0 {
			return nil, errors.New("the step of a slice must not be 0")
		}
		// A negative step walks the same range backwards.
		at := start
		if stride < 0 {
			at = end - 1
		}
		for ; start <= at && at < end; at += stride {
			found = append(found, from.Items()[at])
		}
		return found, nil
	}}
}
