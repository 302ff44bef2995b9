// Package expr compiles the templates of edges, and the {{ }} expressions in them.
package expr

import (
	"fmt"
	"slices"
	"strings"

	"dormouse.dev/dormouse/internal/flow/value"
)

// The limits of one expression.
const (
	maxLength  = 4096
	maxNesting = 64
)

// scope has the values of $ (root) and @ (current).
type scope struct {
	root, current value.Value
	// work counts the values visited. Nested searches share the counter of the outermost one.
	work *int
}

// term is a compiled part of an expression.
type term struct {
	eval func(scope) (value.Value, error)
	// path is set if the term is nothing but a path, and constant if it is a literal.
	path     *path
	constant *value.Value
	// find is set if the term may have no value at all, which eval reports as null.
	find func(scope) (_ value.Value, exists bool, err error)
	// logical is set for match() and search().
	logical bool
}

// optional returns a term that may have no value.
func optional(find func(scope) (value.Value, bool, error)) term {
	return term{find: find, eval: func(s scope) (value.Value, error) {
		found, _, err := find(s)
		return found, err
	}}
}

func literal(v value.Value) term {
	return term{constant: &v, eval: func(scope) (value.Value, error) { return v, nil }}
}

// Expression is a compiled expression.
type Expression struct {
	term
	source string
	// reads lists the leading plain keys of each path that starts at $, for checking against the source's schema.
	reads [][]string
}

// Compile compiles an expression that is written without {{ }}. Outside a filter, @ means the same as $.
func Compile(source string) (*Expression, error) {
	expression, rest, err := compilePrefix(source)
	if err == nil && rest != "" {
		err = fmt.Errorf("unexpected %.20q", rest)
	}
	return expression, err
}

// Eval evaluates the expression with input as $.
func (e *Expression) Eval(input value.Value) (value.Value, error) {
	result, err := e.eval(scope{root: input, current: input})
	if err != nil {
		return result, fmt.Errorf("{{%s}}: %w", e.source, err)
	}
	return result, nil
}

type parser struct {
	rest  string
	depth int
	reads [][]string
	// inFilter is set within [?...], where the rules of RFC 9535 hold.
	inFilter bool
	// err is the first syntax error. Setting it discards the remaining input, so that the recursive descent ends by
	// itself.
	err error
}

// compilePrefix compiles the expression at the start of source, and returns the text after it.
func compilePrefix(source string) (_ *Expression, rest string, err error) {
	p := &parser{rest: source}
	compiled := p.expression()
	p.skipSpace()
	used := source[:len(source)-len(p.rest)]
	if p.err == nil && len(used) > maxLength {
		p.err = fmt.Errorf("the expression is longer than %d characters; split it over several nodes", maxLength)
	}
	return &Expression{term: compiled, source: strings.TrimSpace(used), reads: p.reads}, p.rest, p.err
}

func (p *parser) fail(err error) term {
	if p.err == nil {
		p.err, p.rest = err, ""
	}
	return literal(value.Value{})
}

func (p *parser) skipSpace() { p.rest = strings.TrimLeft(p.rest, " \t\r\n") }

func (p *parser) accept(token string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.unexpected(token)
	}
}

func (p *parser) unexpected(want string) term {
	if p.rest == "" || strings.HasPrefix(p.rest, "}}") {
		return p.fail(fmt.Errorf("the expression ends where %s should follow", want))
	}
	return p.fail(fmt.Errorf("want %s before %.20q", want, p.rest))
}

func (p *parser) nested(parse func() term) term {
	p.depth++
	if p.depth > maxNesting {
		return p.fail(fmt.Errorf("the expression is nested more than %d deep; simplify it", maxNesting))
	}
	defer func() { p.depth-- }()
	return parse()
}

func (p *parser) expression() term {
	condition := p.binary(1)
	if !p.accept("?") {
		return condition
	}
	condition = p.test(condition)
	yes := p.nested(p.expression)
	p.expect(":")
	no := p.nested(p.expression)
	return term{eval: func(s scope) (value.Value, error) {
		chosen, err := condition.eval(s)
		if err != nil {
			return chosen, err
		}
		if chosen.Truthy() {
			return yes.eval(s)
		}
		return no.eval(s)
	}}
}

func (p *parser) binary(loosest int) term {
	left := p.nested(p.unary)
	for {
		p.skipSpace()
		at := slices.IndexFunc(operators, func(o operator) bool { return strings.HasPrefix(p.rest, o.token) })
		if at < 0 || operators[at].level < loosest {
			return left
		}
		op := operators[at]
		p.rest = p.rest[len(op.token):]
		var err error
		left, err = p.join(op, left, p.operand(op))
		if err != nil {
			return p.fail(err)
		}
	}
}

// operand reads the right side of an operator.
func (p *parser) operand(op operator) term {
	if op.token == "=~" {
		// A pattern keeps its backslashes in a filter too.
		outer := p.inFilter
		p.inFilter = false
		defer func() { p.inFilter = outer }()
	}
	return p.nested(func() term { return p.binary(min(op.level+1, powerLevel)) })
}

func (p *parser) unary() term {
	switch {
	case p.accept("!"):
		return apply("!", plainFunctions["not"], []term{p.test(p.nested(p.unary))})
	case p.accept("-"):
		operand := p.nested(p.unary)
		if operand.constant != nil {
			if negative, ok := value.ParseNumber("-" + operand.constant.String()); ok {
				return literal(negative)
			}
		}
		return strict(literal(value.OfInt(0)), operand, arithmetic("-"))
	case p.accept("("):
		inner := p.expression()
		p.expect(")")
		return inner
	case p.accept("$"):
		return p.path(false)
	case p.accept("@"):
		return p.path(true)
	case p.rest == "":
		return p.unexpected("a value")
	case p.atQuote() && p.inFilter:
		return literal(value.OfString(p.standardString()))
	case p.atQuote():
		return literal(value.OfString(p.quoted()))
	case isDigit(p.rest[0]):
		return p.number()
	}
	return p.named()
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func (p *parser) number() term {
	end := 1
	for end < len(p.rest) && (isDigit(p.rest[end]) || strings.IndexByte(".eE", p.rest[end]) >= 0 ||
		strings.IndexByte("+-", p.rest[end]) >= 0 && strings.IndexByte("eE", p.rest[end-1]) >= 0) {
		end++
	}
	number, ok := value.ParseNumber(p.rest[:end])
	if !ok {
		return p.fail(fmt.Errorf("%.20s is not a number", p.rest[:end]))
	}
	p.rest = p.rest[end:]
	return literal(number)
}

func (p *parser) named() term {
	written := p.word()
	name := strings.ToLower(written)
	if name == "" {
		return p.unexpected("a value")
	}
	if !p.accept("(") {
		if constant, ok := constants[name]; ok {
			return literal(constant)
		}
		return p.fail(fmt.Errorf("%s is not known; for a field write $.%[1]s, and for text '%[1]s'", written))
	}
	var args []term
	for p.err == nil && !p.accept(")") {
		if len(args) > 0 && !p.accept(",") {
			return p.unexpected(")")
		}
		args = append(args, p.expression())
	}
	called, known, err := p.pathFunction(name, args)
	if !known {
		called, err = call(name, args)
	}
	if err != nil {
		return p.fail(err)
	}
	return called
}
