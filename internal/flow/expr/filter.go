package expr

import (
	"errors"

	"dormouse.dev/dormouse/internal/flow/value"
)

// filter reads the condition after a question mark. Within it, tests, comparisons and strings follow RFC 9535.
func (p *parser) filter() selector {
	outer := p.inFilter
	p.inFilter = true
	condition := p.test(p.nested(p.expression))
	p.inFilter = outer
	return func(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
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
	}
}

// test prepares a term for use as a condition. In a filter, a path then asks whether it matches anything, even null or
// false.
func (p *parser) test(t term) term {
	switch {
	case !p.inFilter:
		return t
	case t.path != nil:
		return term{eval: func(s scope) (value.Value, error) {
			_, exists, err := t.find(s)
			return value.OfBool(exists), err
		}}
	case t.constant != nil || t.find != nil:
		return p.fail(errors.New("in a filter, a literal, length(), count() or value() is no condition; compare it with something"))
	}
	return t
}

// lookUp evaluates the term, and reports whether it has a value at all.
func (t term) lookUp(s scope) (_ value.Value, exists bool, err error) {
	if t.find != nil {
		return t.find(s)
	}
	result, err := t.eval(s)
	return result, true, err
}

// filterComparison compares two terms in a filter. A missing value equals only another missing one, and values of
// different types are in no order.
func filterComparison(token string, left, right term) (term, error) {
	for _, side := range []term{left, right} {
		if side.path != nil && side.path.plural {
			return term{}, errors.New("a filter cannot compare a path that may match several values; put value() or first() around it")
		}
		if side.logical {
			return term{}, errors.New("match() and search() are conditions themselves; remove the comparison")
		}
	}
	return term{eval: func(s scope) (value.Value, error) {
		a, hasA, err := left.lookUp(s)
		if err != nil {
			return a, err
		}
		b, hasB, err := right.lookUp(s)
		if err != nil {
			return b, err
		}
		equal := hasA == hasB && a.Equal(b)
		switch token {
		case "==":
			return value.OfBool(equal), nil
		case "!=":
			return value.OfBool(!equal), nil
		case "<", "<=":
			return value.OfBool(less(a, b) || equal && token == "<="), nil
		}
		return value.OfBool(less(b, a) || equal && token == ">="), nil
	}}, nil
}

func less(a, b value.Value) bool {
	if a.Kind() == value.Number && b.Kind() == value.Number {
		return value.CompareNumbers(a, b) < 0
	}
	return a.Kind() == value.String && b.Kind() == value.String && a.Text() < b.Text()
}

// join applies a binary operator, by the rules of a filter if the parser is in one.
func (p *parser) join(op operator, left, right term) (term, error) {
	switch op.token {
	case "&&", "||":
		return op.join(p.test(left), p.test(right))
	case "==", "!=", "<", "<=", ">", ">=":
		if p.inFilter {
			return filterComparison(op.token, left, right)
		}
	}
	return op.join(left, right)
}
