package standard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/expr"
	"dormouse.dev/dormouse/internal/flow/value"
)

type withArray struct {
	withContext
	Array []value.Value `json:"array" required:"true"`
}

type splitItem struct {
	withContext
	Item  value.Value `json:"item"`
	Index int         `json:"index" required:"true" minimum:"0"`
	Total int         `json:"total" required:"true" minimum:"1"`
}

func split(n *component.Node, _ none) error {
	out := component.Output[splitItem](n, "out")
	component.Input(n, "in", func(ctx context.Context, in withArray) (reply value.Value, err error) {
		for i := 0; i < len(in.Array) && err == nil && reply.IsNull(); i++ {
			reply, err = out.Emit(ctx, splitItem{in.withContext, in.Array[i], i, len(in.Array)})
		}
		return reply, err
	})
	return nil
}

// compileQuery compiles an expression that was given in a message field, without {{ }} around it.
func compileQuery(field, source string) (*expr.Expression, error) {
	query, err := expr.Compile(source)
	if err != nil {
		return nil, invalid(fmt.Errorf("%s: %w", field, err))
	}
	return query, nil
}

type filterSettings struct {
	SkipUnevaluable bool `json:"skipUnevaluable" description:"Leaves out an item for which the query fails."`
}

type filterRequest struct {
	withArray
	Query string `json:"query" required:"true" description:"An expression with no braces, in which $ is the item."`
}

type filtered struct {
	withContext
	Items []value.Value `json:"items"`
	Count int           `json:"count"`
	Total int           `json:"total"`
}

func arrayFilter(n *component.Node, settings filterSettings) error {
	transform(n, "request", "result", func(ctx context.Context, in filterRequest) (filtered, error) {
		result := filtered{withContext: in.withContext, Total: len(in.Array)}
		query, err := compileQuery("query", in.Query)
		for i := 0; i < len(in.Array) && err == nil; i++ {
			keep, evalErr := query.Eval(in.Array[i])
			err = ctx.Err()
			if evalErr != nil && !settings.SkipUnevaluable {
				err = fmt.Errorf("array[%d]: %w", i, evalErr)
			} else if evalErr == nil && keep.Truthy() {
				result.Items = append(result.Items, in.Array[i])
				result.Count++
			}
		}
		return result, err
	})
	return nil
}

type pickRequest struct {
	withArray
	Index int `json:"index" required:"true" minimum:"1"`
}

type picked struct {
	withContext
	Item  value.Value `json:"item"`
	Index int         `json:"index"`
}

func arrayGet(n *component.Node, _ none) error {
	transform(n, "request", "result", func(_ context.Context, in pickRequest) (picked, error) {
		if in.Index > len(in.Array) {
			return picked{}, invalid(fmt.Errorf("there is no item %d among %d", in.Index, len(in.Array)))
		}
		return picked{in.withContext, in.Array[in.Index-1], in.Index}, nil
	})
	return nil
}

type groupRequest struct {
	withContext
	Items       []value.Value `json:"items" required:"true"`
	GroupByPath string        `json:"groupByPath" required:"true" description:"Such as labels.app, or an expression that starts with $."`
}

type group struct {
	Key   string        `json:"key"`
	Items []value.Value `json:"items"`
	Count int           `json:"count"`
}

type grouped struct {
	withContext
	Groups []group `json:"groups" description:"Sorted by key."`
	Total  int     `json:"total"`
}

func groupBy(n *component.Node, _ none) error {
	transform(n, "in", "out", func(_ context.Context, in groupRequest) (grouped, error) {
		if !strings.HasPrefix(in.GroupByPath, "$") {
			in.GroupByPath = "$." + in.GroupByPath
		}
		path, err := compileQuery("groupByPath", in.GroupByPath)
		if err != nil {
			return grouped{}, err
		}
		byKey := map[string]group{}
		for i, item := range in.Items {
			key, err := path.Eval(item)
			if err != nil {
				return grouped{}, fmt.Errorf("items[%d]: %w", i, err)
			}
			name := key.Text()
			members := byKey[name].Items
			members = append(members, item)
			byKey[name] = group{Key: name, Items: members, Count: len(members)}
		}
		return grouped{
			in.withContext,
			slices.SortedFunc(maps.Values(byKey), func(a, b group) int { return cmp.Compare(a.Key, b.Key) }),
			len(in.Items),
		}, nil
	})
	return nil
}
